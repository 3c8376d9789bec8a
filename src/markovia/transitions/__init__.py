"""The transition component of a model: its parameters, statistics and M-step."""
