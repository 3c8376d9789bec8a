"""Sequences, data frames and vocabularies."""
