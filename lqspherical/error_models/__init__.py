"""Distributions of a model's errors, evaluated at posterior draws."""
