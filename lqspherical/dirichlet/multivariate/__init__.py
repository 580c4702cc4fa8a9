"""Spatial-median regression of several responses, as a functional of an unknown distribution."""

from lqspherical.dirichlet.multivariate.op import weighted_median_fit
from lqspherical.dirichlet.multivariate.posterior import MultivariateMedianPosterior

__all__ = ["MultivariateMedianPosterior", "weighted_median_fit"]
