"""Summaries, contrasts, effects, prediction and residuals, computed from a ``FittedModel``."""

from lqspherical.postprocessing.summaries import contrast, summary

__all__ = ["contrast", "summary"]
