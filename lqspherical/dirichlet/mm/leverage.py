"""Leverage that a group of remote rows cannot mask."""

import numpy as np

from lqspherical.dirichlet.mm.starts import compute_typical_size
from lqspherical.typing import Array, BoolArray

#: The chance that normal predictors give any remote row, by Bonferroni's bound.
REMOTE_FAMILY_LEVEL = 0.05
#: The bulk is usually stable after three to five rounds.
MAX_ROUND_COUNT = 20
#: It is added to the diagonal of XᵀWX, in coordinates where that is near the identity. A row in a
#: direction that the weighted rows do not span then has a leverage of 1.
RIDGE = 1e-10


# The BACON algorithm of Billor, Hadi and Velleman (2000), Computational Statistics & Data Analysis
# 34, 279–298: start from the half of the rows nearest to the median, and admit every row whose
# Mahalanobis distance from the admitted rows is plausible. Dummy columns take no part.
def find_bulk_rows(X: Array) -> BoolArray:
    """Which rows are not remote in the continuous columns of X."""
    from scipy.special import fdtri

    values = X[:, [len(np.unique(column)) > 2 for column in X.T]]
    row_count, dimension = values.shape
    if dimension == 0:
        return np.ones(row_count, bool)
    values = values - np.median(values, axis=0)
    values /= [compute_typical_size(column) for column in values.T]
    # The nearest half has no variance in a column that is mostly tied, such as 0, 1 and a code.
    added_variances = np.diag(np.median(np.abs(values), axis=0) == 0)
    norms = np.vecdot(values, values)
    is_bulk = norms <= np.quantile(norms, (row_count + dimension + 1) / (2 * row_count))
    for _ in range(MAX_ROUND_COUNT):
        count = int(is_bulk.sum())
        deviations = values - values[is_bulk].mean(axis=0)
        covariance = deviations[is_bulk].T @ deviations[is_bulk] / (count - 1) + added_variances
        distances = np.vecdot(deviations @ np.linalg.pinv(covariance, hermitian=True), deviations)
        # The squared distance of a new normal row is a multiple of an F variable.
        quantile = fdtri(dimension, count - dimension, 1 - REMOTE_FAMILY_LEVEL / row_count)
        threshold = quantile * dimension * (count**2 - 1) / (count * (count - dimension))
        is_admitted = is_bulk | (distances <= threshold)
        if is_admitted.sum() == count:
            break
        is_bulk = is_admitted
    return is_bulk


def compute_leverage(X: Array, survey_weights: Array, fit_weights: Array) -> Array:
    """Each row's hat value, if it had a fit weight of 1 and the other rows kept theirs.

    With A = XᵀWX and a = xᵀA⁻¹x, the Sherman–Morrison formula gives a / (1 + (1 − w) a).
    ``X`` must be well conditioned on the rows with weight.
    """
    fractions = survey_weights / survey_weights.sum()
    gram = (X.T * (fractions * fit_weights)) @ X + RIDGE * np.eye(X.shape[1])
    quadratic_forms = fractions * np.vecdot(X @ np.linalg.inv(gram), X)
    return quadratic_forms / (1 + (1 - fit_weights) * quadratic_forms)
