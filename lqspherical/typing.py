"""Type aliases of the package."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr
from narwhals.typing import IntoFrame, IntoSeries
from numpy.typing import ArrayLike, NDArray
from pytensor.tensor.variable import TensorVariable

if TYPE_CHECKING:
    import matplotlib.axes

#: An alias is evaluated lazily, so signatures can name it without importing Matplotlib.
type Axes = matplotlib.axes.Axes
type AxesArray = NDArray[np.object_] | Sequence[Axes]

type Array = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
type Seed = int | np.random.Generator | np.random.SeedSequence | None

#: One value for each row.
type VectorLike = ArrayLike | IntoSeries | xr.DataArray | TensorVariable
#: One row for each observation.
type TableLike = VectorLike | IntoFrame | xr.Dataset | Mapping[str, ArrayLike]
#: A vector, or the name of a column of the data.
type ColumnLike = VectorLike | Hashable
#: Labels of groups or clusters. Several columns define their joint groups.
type GroupsLike = ColumnLike | TableLike | Sequence[Hashable]
#: What to do with incomplete rows.
type MissingPolicy = Literal["drop"] | None

#: A number, an array, or a tensor of a PyMC model.
type TensorLike = ArrayLike | TensorVariable
#: An unnamed PyMC distribution, such as ``pm.Normal.dist(0, 1)``.
type Distribution = TensorVariable
#: One distribution for all coefficients, or one for each name. ``None`` is flat.
type PriorLike = Distribution | Mapping[Hashable, Distribution | None] | None
#: Posterior draws over (chain, draw, ...).
type Draws = xr.DataTree | xr.Dataset | Mapping[str, ArrayLike]
