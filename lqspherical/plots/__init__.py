from lqspherical.plots.fit import plot_fit
from lqspherical.plots.median import plot_median_pairs, plot_quantile_contours
from lqspherical.plots.mixture import plot_mixture
from lqspherical.plots.outliers import plot_outliers
from lqspherical.plots.predictive import plot_predictive
from lqspherical.plots.qq import plot_qq
from lqspherical.plots.quantiles import plot_quantile_coefficients, plot_quantile_curves
from lqspherical.plots.sensitivity import plot_influence, plot_q_posterior, plot_q_sensitivity
from lqspherical.plots.shapes import plot_generators, plot_isodensity, plot_radius
from lqspherical.plots.theorem import plot_theorem

__all__ = [
    "plot_fit",
    "plot_generators",
    "plot_influence",
    "plot_isodensity",
    "plot_median_pairs",
    "plot_mixture",
    "plot_outliers",
    "plot_predictive",
    "plot_q_posterior",
    "plot_q_sensitivity",
    "plot_qq",
    "plot_quantile_coefficients",
    "plot_quantile_contours",
    "plot_quantile_curves",
    "plot_radius",
    "plot_theorem",
]
