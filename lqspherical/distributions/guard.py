"""Validation of the data that a model's variable observes, however they are attached."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from lqspherical.coordinates.base import find_data_bound_coordinates
from lqspherical.coordinates.pilot_run import read_model_exponent, validate_linear_likelihood
from lqspherical.numerics.graphs import (
    Tensor,
    assert_data_unchanged,
    evaluate,
    find_mutable_data,
    is_data,
    is_fixed,
)
from lqspherical.typing import Array, Distribution


@dataclass(frozen=True, eq=False)
class ObservationGuard:
    """What a constructor has validated, so that ``logp`` can validate any other observation.

    ``pm.observe`` and ``pm.set_data`` call no constructor, but they keep the variable's Op, which
    holds this guard. A variable from ``.dist()`` has none.

    Attributes
    ----------
    name
        The variable's name.
    observed
        The value that the constructor observed, if any.
    exponent
        The value or prior of q, with which a new observation is tested for separated modes.
        ``None`` if no test applies.
    is_data_bound
        Whether the coordinates of a parameter are valid for ``observed`` alone.
    bound_data
        The values of the ``pm.Data`` to which coordinates are bound that were given as
        ``transform=``. Those of ``lq.blocks.variable`` check their own data.
    """

    name: str
    observed: Array | None
    exponent: float | Distribution | None
    is_data_bound: bool
    bound_data: Mapping[str, Array]

    @classmethod
    def create(cls, rv: Tensor, observed: Tensor | Array | None, *, mu: Tensor, q: Tensor) -> Self:
        """Validate the observation of a new variable of the current model, and record it."""
        if isinstance(observed, np.ndarray):
            value = np.ma.filled(observed, np.nan)
        elif observed is not None and is_data(observed):
            value = evaluate(observed)
        else:
            value = None

        # lq.whitening has validated a location whose coordinates are bound to the data.
        exponent = None if find_data_bound_coordinates([mu]) else read_model_exponent(q)
        if value is not None and exponent is not None:
            validate_linear_likelihood(value, mu, exponent)

        coordinates = find_data_bound_coordinates(rv.owner.inputs)
        bound_data = {}
        for variable, each in coordinates.items():
            checked_by_variable = find_mutable_data([variable])
            for name, data in find_mutable_data(each.mutable_data).items():
                if name not in checked_by_variable:
                    bound_data[name] = evaluate(data)
        return cls(rv.name, value, exponent, bool(coordinates), bound_data)

    def check(self, value: Tensor, mu: Tensor) -> Tensor:
        """Validate ``value`` if it is new data, and return it with any runtime checks."""
        if not is_data(value):
            return value
        if self.is_data_bound and self.observed is not None and is_fixed(value):
            assert_data_unchanged(value, {self.name: self.observed}, **{self.name: value})
        if self.exponent is not None:
            current = evaluate(value)
            if self.observed is None or not np.array_equal(current, self.observed, equal_nan=True):
                validate_linear_likelihood(current, mu, self.exponent)
        mutable_data = find_mutable_data([value, mu])
        bound = {name: data for name, data in mutable_data.items() if name in self.bound_data}
        return assert_data_unchanged(value, self.bound_data, **bound)
