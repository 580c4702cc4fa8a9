"""The rows on which the sign of a least-squares estimate depends.

With X = QR and residuals e, removing row i changes an estimate whose gradient in β is g by
−aᵢeᵢ / (1 − hᵢ), where a = Q R⁻ᵀ g and hᵢ is the row's leverage.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.least_squares import fit_least_squares
from lqspherical.sensitivity.quantities import Quantity
from lqspherical.typing import Array, IndexArray

#: A row with 1 − h below this alone determines some coefficient; the rest is rounding error.
MIN_RESIDUAL_FRACTION = 1e-12
#: An influence below this fraction of the largest is rounding error.
MIN_RELATIVE_INFLUENCE = 1e-8
#: Beyond half of the rows, those that remain are the exception, and a reversal says nothing.
MAX_REMOVED_FRACTION = 0.5
#: Tuning values, which trade the number of refits against the size of the set that is found. Each
#: round removes a third of the rows that still seem necessary, and at most a tenth of all.
ROUND_COUNT_PER_ESTIMATE = 3
MAX_BATCH_FRACTION = 0.1
#: Leverages are updated only for this many rows beyond twice the batch, in order of influence.
EXTRA_CANDIDATE_COUNT = 50


class _Removal(NamedTuple):
    """The removed ``rows``, and QᵀQ and the fit's change in Rβ for the other rows."""

    rows: IndexArray
    gram: Array
    offset: Array


class RowInfluence:
    """The weighted least-squares fit of a design, and how it changes without some rows."""

    def __init__(self, design: Design) -> None:
        weights = np.ones(len(design.y)) if design.weights is None else design.weights
        self._positions = np.flatnonzero(weights)
        root_weights = np.sqrt(weights[self._positions] / weights.max())
        self._y = design.y[self._positions] * root_weights
        self._X = design.X[self._positions] * root_weights[:, None]
        self._fit = fit_least_squares(self._y, self._X)
        assert self._fit.inverse_r is not None
        self._inverse_r = self._fit.inverse_r
        self._residual_fractions = 1 - np.vecdot(self._fit.q_factor, self._fit.q_factor)

    def select_influential_row(self, quantity: Quantity, prob: float) -> tuple[int, bool]:
        """The position of the row to omit, and whether it alone determines the quantity.

        It is the row that moves the estimate most. But if the interval still excludes zero without
        it, and does not without some other row, it is the row that is worst for the sign.
        """
        from scipy.special import stdtrit

        fit = self._fit
        loadings = fit.q_factor @ (quantity.compute_gradient(fit.coefficients) @ self._inverse_r)
        is_sole = self._residual_fractions < MIN_RESIDUAL_FRACTION
        has_influence = np.abs(loadings) > MIN_RELATIVE_INFLUENCE * np.abs(loadings).max()
        if (is_sole & has_influence).any():
            return int(self._positions[np.argmax(is_sole & has_influence)]), True

        fractions = np.where(is_sole, np.inf, self._residual_fractions)
        unit = np.abs(fit.residuals).max()
        residuals = fit.residuals / unit
        changes = -loadings * residuals / fractions
        degrees_of_freedom = max(len(self._y) - len(fit.coefficients) - 1, 1)
        sums_of_squares = np.maximum(residuals @ residuals - residuals**2 / fractions, 0)
        variance_factors = loadings @ loadings + loadings**2 / fractions
        standard_errors = np.sqrt(sums_of_squares / degrees_of_freedom * variance_factors)
        estimate = quantity.evaluate(fit.coefficients) / unit
        margins = np.sign(estimate) * (estimate + changes)
        margins -= stdtrit(degrees_of_freedom, (1 + prob) / 2) * standard_errors
        index = np.argmax(np.where(is_sole, -1, np.abs(changes)))
        if margins[index] > 0 >= margins.min():
            index = margins.argmin()
        return int(self._positions[index]), False

    # Greedy removal by influence, as in Broderick, Giordano and Meager (2020), arXiv:2011.14999,
    # but with a refit after each batch, so that rows which mask each other come to light.
    def find_rows_to_reverse(self, quantity: Quantity) -> IndexArray | None:
        """The positions of rows whose removal reverses the sign, in the order of their removal.

        It is ``None`` if the search finds no such rows.
        """
        basis = self._fit.q_factor
        sign = np.sign(quantity.evaluate(self._fit.coefficients))
        max_count = int(MAX_REMOVED_FRACTION * len(basis))
        state = _Removal(np.empty(0, np.intp), np.eye(basis.shape[1]), np.zeros(basis.shape[1]))
        while sign != 0:
            batch = self._select_batch(quantity, sign, state)[: max_count - len(state.rows)]
            # A batch that reverses the sign may be longer than necessary, so it is halved.
            while len(batch) > 0:
                trial = self._remove_rows(state, batch)
                if trial is not None:
                    is_reversed = sign * quantity.evaluate(self._get_coefficients(trial)) < 0
                    if not is_reversed or len(batch) == 1:
                        break
                batch = batch[: len(batch) // 2]
            if len(batch) == 0 or trial is None:
                break
            state = trial
            if is_reversed and self._verify_reversal(quantity, state.rows, sign):
                return self._positions[state.rows]
        return None

    def _get_coefficients(self, state: _Removal) -> Array:
        return self._fit.coefficients + self._inverse_r @ state.offset

    def _remove_rows(self, state: _Removal, batch: IndexArray) -> _Removal | None:
        """The state without these rows too, or ``None`` if the rest lack full rank."""
        rows = self._fit.q_factor[batch]
        gram = state.gram - rows.T @ rows
        if np.linalg.eigvalsh(gram)[0] < MIN_RESIDUAL_FRACTION:
            return None
        residuals = self._fit.residuals[batch] - rows @ state.offset
        offset = state.offset - np.linalg.solve(gram, residuals @ rows)
        return _Removal(np.append(state.rows, batch), gram, offset)

    def _select_batch(self, quantity: Quantity, sign: float, state: _Removal) -> IndexArray:
        """The rows to remove next, the most influential first."""
        basis = self._fit.q_factor
        beta = self._get_coefficients(state)
        margin = sign * quantity.evaluate(beta)
        inverse_gram = np.linalg.inv(state.gram)
        direction = inverse_gram @ (sign * quantity.compute_gradient(beta) @ self._inverse_r)
        decreases = (basis @ direction) * (self._fit.residuals - basis @ state.offset)
        decreases[state.rows] = 0
        [helpful] = np.nonzero(decreases > MIN_RELATIVE_INFLUENCE * np.abs(decreases).max())
        fractions = np.maximum(self._residual_fractions[helpful], MIN_RESIDUAL_FRACTION)
        helpful = helpful[np.argsort(-decreases[helpful] / fractions)]
        necessary_count = np.searchsorted(np.cumsum(decreases[helpful]), margin)
        size = min(necessary_count / ROUND_COUNT_PER_ESTIMATE, MAX_BATCH_FRACTION * len(decreases))
        size = max(math.floor(size), 1)
        candidates = helpful[: 2 * size + EXTRA_CANDIDATE_COUNT]
        rows = basis[candidates]
        fractions = 1 - np.vecdot(rows @ inverse_gram, rows)
        is_removable = fractions > MIN_RESIDUAL_FRACTION
        candidates = candidates[is_removable]
        return candidates[np.argsort(-decreases[candidates] / fractions[is_removable])[:size]]

    def _verify_reversal(self, quantity: Quantity, removed: IndexArray, sign: float) -> bool:
        """Refit from the data. An estimate within rounding error of 0 has no sign."""
        refit = fit_least_squares(np.delete(self._y, removed), np.delete(self._X, removed, axis=0))
        if refit.inverse_r is None:
            return False
        gradient = quantity.compute_gradient(refit.coefficients)
        magnitude = np.linalg.norm(gradient @ refit.inverse_r) * np.linalg.norm(self._y)
        return bool(
            sign * quantity.evaluate(refit.coefficients) < -MIN_RESIDUAL_FRACTION * magnitude
        )
