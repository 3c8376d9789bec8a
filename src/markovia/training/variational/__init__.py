"""Variational Bayes: its objective, default priors, search and result."""
