"""Joint tests that all the coefficients of a term are zero.

The tail probability is the posterior mass outside the ellipsoid, centered on the posterior mean and
shaped by its covariance, that passes through zero. Under a Student-t posterior that is the mass of
lower density than zero's, and it equals the p-value of the F test (Box and Tiao, 1973, ch. 2).
"""

import numpy as np
import pandas as pd

from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.postprocessing.coefficients import FEATURE_DIM, Coefficients
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.hotelling import compute_joint_tail_probability
from lqspherical.postprocessing.location import LinearLocation
from lqspherical.postprocessing.response import label_response_scale
from lqspherical.postprocessing.table import add_reasons, prepend_levels
from lqspherical.typing import IndexArray


def tabulate_term_tests(model: FittedModel) -> pd.DataFrame:
    """Return the table of ``test_terms``."""
    design = model.design
    location = model.get_location()
    if design is None or design.columns is None or not isinstance(location, LinearLocation):
        raise ValueError(
            "test_terms needs a regression whose location is X @ beta, with X from a formula or a "
            "design matrix. For other functions of the draws, use contrast."
        )
    terms = {name: x for name, x in design.columns.terms.items() if name != "Intercept"}
    if not terms:
        raise ValueError("The formula has no term to test, other than the intercept.")

    coefficients = location.coefficients
    levels = coefficients.levels
    level_sets = [[position] for position in range(coefficients.level_count)]
    if levels is not None and levels.name == FEATURE_DIM:  # one test for all the responses
        level_sets = [list(range(len(levels)))]
        levels = None

    rows = []
    reasons = []
    for level_positions in level_sets:
        for positions in terms.values():
            probability, reason = _test_coefficients(coefficients, positions, level_positions)
            rows.append((len(positions) * len(level_positions), probability))
            reasons.append(reason)
    index = prepend_levels(levels, pd.Index(list(terms), name="term"))
    table = pd.DataFrame(rows, index, ["df", "tail_probability"])
    return label_response_scale(add_reasons(table, reasons), design)


def _test_coefficients(
    coefficients: Coefficients, positions: IndexArray, level_positions: list[int]
) -> tuple[float, str]:
    if coefficients.student:
        return _compute_f_probability(coefficients.student, positions), ""
    draws = np.hstack([coefficients.draws[:, level, positions] for level in level_positions])
    if coefficients.calibration is None:
        return compute_joint_tail_probability(draws, 1.0, np.inf)
    units = np.eye(len(coefficients.names))[positions]
    weights = np.concatenate([coefficients.expand_weights(units, x) for x in level_positions])
    return coefficients.calibration.compute_tail_probability(weights, draws)


def _compute_f_probability(student: MultivariateT, positions: IndexArray) -> float:
    from scipy.linalg import solve_triangular
    from scipy.special import fdtrc

    # The scale matrix of these coefficients is RᵀR. Forming it would square its condition number.
    r_factor = np.linalg.qr(student.scale[positions].T, mode="r")
    whitened = solve_triangular(r_factor, student.centre[positions], trans="T")
    return float(fdtrc(len(positions), student.df, whitened @ whitened / len(positions)))
