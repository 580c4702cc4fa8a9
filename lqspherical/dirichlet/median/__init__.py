"""The spatial median and its posterior under a Dirichlet process (Bhattacharya and Ghosal)."""

from lqspherical.dirichlet.median.ellipsoid import Ellipsoid, credible_ellipsoid
from lqspherical.dirichlet.median.estimate import spatial_median
from lqspherical.dirichlet.median.exact_quantile import ExactQuantilePosterior
from lqspherical.dirichlet.median.frames import affine_frame
from lqspherical.dirichlet.median.normal_limit import NormalLimit, median_normal_limit
from lqspherical.dirichlet.median.op import weighted_median
from lqspherical.dirichlet.median.sampling import sample_spatial_median
from lqspherical.dirichlet.process import dirichlet_process_posterior, stick_breaking
from lqspherical.dirichlet.rows import Affine, Rows, read_rows, theta_dims

__all__ = [
    "Affine",
    "Ellipsoid",
    "ExactQuantilePosterior",
    "NormalLimit",
    "Rows",
    "affine_frame",
    "credible_ellipsoid",
    "dirichlet_process_posterior",
    "median_normal_limit",
    "read_rows",
    "sample_spatial_median",
    "spatial_median",
    "stick_breaking",
    "theta_dims",
    "weighted_median",
]
