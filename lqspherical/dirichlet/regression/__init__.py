"""Quantile, expectile and other l_q regressions as functionals of an unknown distribution."""

from lqspherical.dirichlet.regression.op import weighted_fit
from lqspherical.dirichlet.regression.posterior import BootstrapPosterior

__all__ = ["BootstrapPosterior", "weighted_fit"]
