"""The small-sample correction that is stored with a bootstrap posterior's draws.

For a variable V, the group ``constant_data`` may hold ``V_interval_scale``,
``V_degrees_of_freedom`` and ``V_reason``, which broadcast against V. Every draw of an entry that
the data do not support is NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from lqspherical.data.results import SAMPLE_DIMS, read_group
from lqspherical.postprocessing.calibration import Assessment, Calibration
from lqspherical.postprocessing.hotelling import compute_joint_tail_probability
from lqspherical.typing import Array, Draws

DEFAULT_REASON = (
    "Too few rows or clusters determine it. The summary() of the posterior gives the cause."
)
#: The suffix of each stored array, with its value where none is stored.
_STORED_DEFAULTS = {"interval_scale": 1.0, "degrees_of_freedom": np.inf, "reason": ""}


@dataclass(frozen=True)
class StoredCalibration:
    """Each entry's correction, in arrays of shape (level, coef).

    A function of several entries takes the largest scale and the fewest degrees of freedom among
    them. ``source``, the calibration of the posterior itself, replaces that bound if it is known.
    """

    scale: Array
    degrees_of_freedom: Array
    reasons: np.ndarray
    source: Calibration | None = None

    @classmethod
    def read(cls, idata: Draws, variable: xr.DataArray, level_dim: str | None) -> Self:
        """Read the entries of ``variable``, in C order apart from ``level_dim``."""
        constants = read_group(idata, "constant_data")
        is_withheld = variable.isnull().all(SAMPLE_DIMS)
        if level_dim is not None:
            is_withheld = is_withheld.transpose(level_dim, ...)
        shape = (1 if level_dim is None else variable.sizes[level_dim], -1)

        arrays = []
        for suffix, default in _STORED_DEFAULTS.items():
            stored = constants.get(f"{variable.name}_{suffix}", xr.DataArray(default))
            stored = stored.sel(
                {dim: is_withheld[dim] for dim in _get_shared_dims(stored, variable)}
            )
            aligned = stored.broadcast_like(is_withheld).transpose(*is_withheld.dims)
            arrays.append(aligned.to_numpy().reshape(shape))
        scale, degrees_of_freedom, reasons = arrays
        reasons = reasons.astype(object)
        reasons[is_withheld.to_numpy().reshape(shape) & (reasons == "")] = DEFAULT_REASON
        return cls(scale, degrees_of_freedom, reasons)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the entries of several variables. One level stands for all."""
        level_count = max(len(part.scale) for part in parts)

        def join(arrays: list[np.ndarray]) -> np.ndarray:
            return np.hstack([np.broadcast_to(x, (level_count, x.shape[1])) for x in arrays])

        return cls(
            join([part.scale for part in parts]),
            join([part.degrees_of_freedom for part in parts]),
            join([part.reasons for part in parts]),
        )

    @property
    def is_identity(self) -> bool:
        """Whether it changes no summary."""
        is_uncorrected = np.all(self.scale == 1) and np.all(self.degrees_of_freedom == np.inf)
        return bool(self.source is None and is_uncorrected and np.all(self.reasons == ""))

    def assess(self, weights: Array) -> Assessment:
        is_used = weights.reshape(len(weights), -1) != 0
        is_blocking = is_used & (self.reasons.ravel() != "")
        first_reasons = self.reasons.ravel()[is_blocking.argmax(axis=1)]
        reasons = np.where(is_blocking.any(axis=1), first_reasons, "")
        if self.source:
            exact = self.source.assess(weights)
            pairs = zip(exact.reasons, reasons, strict=True)
            return exact._replace(reasons=[own or stored for own, stored in pairs])
        scale = np.where(is_used, self.scale.ravel(), 0).max(axis=1)
        degrees_of_freedom = np.where(is_used, self.degrees_of_freedom.ravel(), np.inf).min(axis=1)
        return Assessment(
            np.where(is_used.any(axis=1), scale, 1), degrees_of_freedom, list(reasons)
        )

    def compute_tail_probability(self, weights: Array, draws: Array) -> tuple[float, str]:
        assessment = self.assess(weights)
        reason = next(filter(None, assessment.reasons), "")
        if reason:
            return np.nan, reason
        if self.source:
            return self.source.compute_tail_probability(weights, draws)
        scale = assessment.scale.max()
        return compute_joint_tail_probability(draws, scale, assessment.degrees_of_freedom.min())


def _get_shared_dims(first: xr.DataArray, second: xr.DataArray) -> list[str]:
    """Return the dimensions that have labels in both, by which a selection of draws is matched."""
    return [str(dim) for dim in first.indexes if dim in second.indexes]
