"""MM regression, which has a breakdown point of one half, and its Bayesian bootstrap posterior."""

from lqspherical.dirichlet.mm.posterior import MMPosterior

__all__ = ["MMPosterior"]
