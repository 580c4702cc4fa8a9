"""The collection. Each model is a function from data to a ``pm.Model``, in a file of its own."""

from lqspherical.models.ar1 import ar1
from lqspherical.models.asymmetric import asymmetric
from lqspherical.models.by_hand import by_hand
from lqspherical.models.dp_mixture import dp_mixture
from lqspherical.models.heteroscedastic import heteroscedastic
from lqspherical.models.homogeneous import homogeneous
from lqspherical.models.independent_t import independent_t
from lqspherical.models.linear_errors import linear_errors
from lqspherical.models.location import location
from lqspherical.models.multivariate_median import multivariate_median
from lqspherical.models.proper_scale import proper_scale
from lqspherical.models.quantile import expectile, quantile
from lqspherical.models.regression import regression
from lqspherical.models.shared_scale import shared_scale
from lqspherical.models.spatial_median import spatial_median

__all__ = [
    "ar1",
    "asymmetric",
    "by_hand",
    "dp_mixture",
    "expectile",
    "heteroscedastic",
    "homogeneous",
    "independent_t",
    "linear_errors",
    "location",
    "multivariate_median",
    "proper_scale",
    "quantile",
    "regression",
    "shared_scale",
    "spatial_median",
]
