"""PyMC models for Bayesian robustness: l_q-spherical distributions and the spatial median."""

from lqspherical import blocks, coordinates, datasets, generators, models, norms, plots
from lqspherical.bambi import bambi_family, from_bambi
from lqspherical.checks import check_marginal, compare_samplers, coverage_study
from lqspherical.checks.coverage import CoverageStudy
from lqspherical.checks.report import Report
from lqspherical.checks.samplers import SamplerComparison
from lqspherical.coordinates import whitening
from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.dirichlet.median import (
    Affine,
    Ellipsoid,
    ExactQuantilePosterior,
    Rows,
    affine_frame,
    credible_ellipsoid,
    dirichlet_process_posterior,
    median_normal_limit,
    read_rows,
    sample_spatial_median,
    spatial_median,
    stick_breaking,
    theta_dims,
    weighted_median,
)
from lqspherical.dirichlet.median.frames import Frame
from lqspherical.dirichlet.median.normal_limit import NormalLimit
from lqspherical.dirichlet.mixture.distribution import LqMixture
from lqspherical.dirichlet.mixture.frame import mixture_frame, standardise
from lqspherical.dirichlet.mixture.nodes import kernel_nodes, mixture_atoms
from lqspherical.dirichlet.mixture.posterior import MixturePosterior
from lqspherical.dirichlet.mixture.truncation import check_truncation, truncation
from lqspherical.dirichlet.mm import MMPosterior
from lqspherical.dirichlet.multivariate import MultivariateMedianPosterior, weighted_median_fit
from lqspherical.dirichlet.regression import BootstrapPosterior, weighted_fit
from lqspherical.distributions.exponential_power import ExponentialPower
from lqspherical.distributions.interval import IntervalCensored
from lqspherical.distributions.moments import moment, radius_moment, variance
from lqspherical.distributions.priors import JeffreysScale
from lqspherical.distributions.spherical import LqMarginal, LqSpherical, Radius
from lqspherical.exceptions import (
    ImproperPosteriorError,
    InsufficientDataError,
    LimitExceededError,
    MultimodalPosteriorError,
    NotConverged,
    TheoremError,
    TiedDataError,
    UnsupportedDataError,
)
from lqspherical.graph import registration as _registration  # noqa: F401 (registers rewrites)
from lqspherical.graph.collapse import collapse
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.marginal.q_posterior import QPosterior
from lqspherical.model_results import (
    estimate_effects,
    estimate_means,
    fitted,
    pointwise_log_likelihood,
    predict,
    recover_scale,
    replicate,
    residual_sd,
    residuals,
    test_terms,
)
from lqspherical.numerics.lq import c_q, log_c_q, log_v_q, v_q
from lqspherical.postprocessing import contrast, summary
from lqspherical.sensitivity import Sensitivity, sensitivity

__all__ = [
    "Affine",
    "BootstrapPosterior",
    "CoverageStudy",
    "Design",
    "Ellipsoid",
    "ExactQuantilePosterior",
    "ExponentialPower",
    "Frame",
    "ImproperPosteriorError",
    "InsufficientDataError",
    "IntervalCensored",
    "JeffreysScale",
    "LimitExceededError",
    "LqMarginal",
    "LqMixture",
    "LqSpherical",
    "MMPosterior",
    "MarginalPosterior",
    "MixturePosterior",
    "MultimodalPosteriorError",
    "MultivariateMedianPosterior",
    "NormalLimit",
    "NotConverged",
    "QPosterior",
    "Radius",
    "Report",
    "Rows",
    "SamplerComparison",
    "Sensitivity",
    "TheoremError",
    "TiedDataError",
    "UnsupportedDataError",
    "affine_frame",
    "bambi_family",
    "blocks",
    "c_q",
    "check_marginal",
    "check_truncation",
    "collapse",
    "compare_samplers",
    "contrast",
    "coordinates",
    "coverage_study",
    "credible_ellipsoid",
    "datasets",
    "dirichlet_process_posterior",
    "estimate_effects",
    "estimate_means",
    "fitted",
    "from_bambi",
    "generators",
    "kernel_nodes",
    "log_c_q",
    "log_v_q",
    "median_normal_limit",
    "mixture_atoms",
    "mixture_frame",
    "models",
    "moment",
    "norms",
    "plots",
    "pointwise_log_likelihood",
    "predict",
    "radius_moment",
    "read_design",
    "read_rows",
    "recover_scale",
    "replicate",
    "residual_sd",
    "residuals",
    "sample_spatial_median",
    "sensitivity",
    "spatial_median",
    "standardise",
    "stick_breaking",
    "summary",
    "test_terms",
    "theta_dims",
    "truncation",
    "v_q",
    "variance",
    "weighted_fit",
    "weighted_median",
    "weighted_median_fit",
    "whitening",
]
