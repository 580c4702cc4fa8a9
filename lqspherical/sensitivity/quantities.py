"""The coefficients and contrasts whose signs are examined."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lqspherical.data.design import Design
from lqspherical.dirichlet.posterior import FunctionalPosterior
from lqspherical.postprocessing.expressions import Expression, format_name, read_contrasts
from lqspherical.postprocessing.posterior import Posterior
from lqspherical.postprocessing.table import COLUMNS
from lqspherical.typing import Array

#: A name, a contrast as text or as weights by name, or a list of those.
type CoefLike = (
    Hashable | Mapping[Hashable, float] | Sequence[Hashable | Mapping[Hashable, float]] | None
)


@dataclass(frozen=True)
class Quantity:
    """The coefficient at ``positions[0]``, or an ``expression`` of those at ``positions``."""

    label: Hashable
    positions: list[int]
    expression: Expression | None = None

    def evaluate(self, beta: Array) -> float:
        values = beta[self.positions]
        return float(self.expression.evaluate(values) if self.expression else values[0])

    def compute_gradient(self, beta: Array) -> Array:
        gradient = np.zeros(len(beta))
        if self.expression is None:
            gradient[self.positions] = 1
        elif self.expression.is_linear:
            gradient[self.positions] = self.expression.get_linear_form().weights
        else:
            point = beta[self.positions, None]
            gradient[self.positions] = self.expression.compute_gradient(point)[:, 0]
        return gradient


def read_quantities(coef: CoefLike, design: Design) -> list[Quantity]:
    """Read the argument ``coef``. By default there is a quantity for each coefficient."""
    names = design.columns.names.tolist() if design.columns else [design.variable]
    items = [coef]
    if coef is None:
        items = names
    elif isinstance(coef, Iterable) and not isinstance(coef, str | Mapping):
        items = list(coef)
    if not items:
        raise ValueError("coef must name at least one coefficient or contrast.")
    texts = [format_name(name) for name in names]
    quantities = {}
    for item in items:
        if not isinstance(item, Mapping) and item in names:
            quantities[item] = Quantity(item, [names.index(item)])
        elif isinstance(item, str | Mapping):
            [expression] = read_contrasts(item, texts)
            positions = [texts.index(name) for name in expression.names]
            quantities[expression.text] = Quantity(expression.text, positions, expression)
        else:
            raise ValueError(f"coef has {item!r}, which is neither a coefficient nor a contrast.")
    return list(quantities.values())


def summarize_quantities(
    posterior: Posterior, quantities: Sequence[Quantity], prob: float
) -> pd.DataFrame:
    """The columns of a summary, and a ``reason`` that is empty where there is an interval."""
    if isinstance(posterior, FunctionalPosterior) and not posterior.is_supported.any():
        reasons = [posterior._assessment.reasons[quantity.positions[0]] for quantity in quantities]
        return pd.DataFrame(np.nan, range(len(quantities)), COLUMNS).assign(reason=reasons)
    coefficients = posterior.summary(prob)
    rows = []
    for quantity in quantities:
        if quantity.expression:
            rows.append(posterior.contrast(quantity.expression.text, prob))
        else:
            rows.append(coefficients.iloc[quantity.positions])
    table = pd.concat(rows, ignore_index=True).reindex(columns=[*COLUMNS, "reason"])
    return table.assign(reason=table["reason"].astype(object).fillna(""))
