"""Emissions whose means depend on covariates."""
