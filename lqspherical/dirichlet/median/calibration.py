"""The small-sample correction of a spatial median, and its record in the draws.

A joint region needs the degrees of freedom of its covariance. After arithmetic on the draws, such
as a difference of groups, those depend on each independent sample's share of the covariance. So
each sample leaves a coordinate over (chain, draw), which xarray carries through arithmetic and
netCDF files. Its values are one linear combination of that sample's draws. Regressing them on the
region's draws gives the sample's share.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from lqspherical.data.results import SAMPLE_DIMS, read_group, read_posterior
from lqspherical.typing import Array, Draws

COORDINATE_PREFIX = "sample_"
#: With more groups, one coordinate represents them all, with the smallest group's size. A tuning
#: value: every xarray operation takes time in proportion to the number of coordinates.
MAX_RECORDED_SAMPLES = 64
#: The number of standard errors by which an R² must exceed that of an unrelated sample.
MIN_SHARE_STANDARD_ERRORS = 5


class SampleRecord(NamedTuple):
    """What a joint region needs to know of one independent sample.

    Attributes
    ----------
    reference_draws : ndarray, shape (chain, draw)
        A linear combination of the draws of its median.
    scale, degrees_of_freedom : float
        Its small-sample correction.
    dimension : int
        The number of values in a draw of its median.
    """

    reference_draws: Array
    scale: float
    degrees_of_freedom: float
    dimension: int


def build_record(theta: Array, scale: float, degrees_of_freedom: float) -> SampleRecord:
    """Return the record of one sample's draws, which are over (chain, draw, ...)."""
    values = theta.reshape(*theta.shape[:2], -1)
    offsets = np.nan_to_num(values - values[0, 0])
    ranges = np.abs(offsets).max(axis=(0, 1))
    reference_draws = (offsets / np.where(ranges > 0, ranges, 1)).sum(axis=-1)
    return SampleRecord(reference_draws, float(scale), float(degrees_of_freedom), values.shape[-1])


def merge_records(records: Sequence[SampleRecord], *, is_independent: bool) -> SampleRecord:
    """Return one conservative record for several samples."""
    dimension = records[0].dimension
    if not is_independent:
        dimension *= len(records)
    return SampleRecord(
        np.sum([record.reference_draws for record in records], axis=0),
        max(record.scale for record in records),
        min(record.degrees_of_freedom for record in records),
        dimension,
    )


def build_record_coords(records: Sequence[SampleRecord], key: bytes) -> dict[str, Any]:
    """Return the records as coordinates, whose names are a digest of ``key``.

    Samples need distinct names, since arithmetic drops coordinates whose values conflict.
    """
    digest = sha256(key).hexdigest()[:8]
    coords = {}
    for index, record in enumerate(records):
        attributes = record._asdict()
        values = attributes.pop("reference_draws")
        name = f"{COORDINATE_PREFIX}{digest}_{index}"
        coords[name] = xr.Variable(SAMPLE_DIMS, values, attributes)
    return coords


def read_records(variable: xr.DataArray, idata: Draws | xr.DataArray) -> list[SampleRecord]:
    """Return the records in a variable's coordinates, or those of a PyMC model's medians."""
    if {"interval_scale", "degrees_of_freedom"} <= variable.coords.keys():  # a regression's rows
        scale = variable["interval_scale"].max()
        min_degrees = variable["degrees_of_freedom"].min()
        return [build_record(variable.to_numpy(), float(scale), float(min_degrees))]
    records = []
    for name, coordinate in variable.coords.items():
        if str(name).startswith(COORDINATE_PREFIX) and "degrees_of_freedom" in coordinate.attrs:
            # xr.concat of results for the same data adds a dimension to their coordinate.
            values = coordinate.transpose(*SAMPLE_DIMS, ...).to_numpy()
            fields = [coordinate.attrs[field] for field in SampleRecord._fields[1:]]
            records.append(SampleRecord(values.reshape(*values.shape[:2], -1).sum(-1), *fields))
    if records or not isinstance(idata, xr.DataTree):
        return records
    constants = read_group(idata, "constant_data")
    for name, theta in read_posterior(idata).items():
        scales = constants.get(f"{name}_interval_scale")
        degrees = constants.get(f"{name}_degrees_of_freedom")
        if scales is None or degrees is None:
            continue
        calibration = float(scales.max()), float(degrees.min())
        if name == variable.name:
            return [build_record(variable.to_numpy(), *calibration)]
        records.append(build_record(theta.to_numpy(), *calibration))
    return records


def combine_records(records: Sequence[SampleRecord], whitened_draws: Array) -> tuple[float, float]:
    """Return the scale and the degrees of freedom of a region's covariance.

    ``whitened_draws`` are over (draw, k), with zero mean and unit covariance. The degrees of
    freedom are k (k + 1) / Σ [tr(Ω)² + tr(Ω²)] / ν, where Ω is a sample's share of that covariance
    and ν is its own degrees of freedom (Krishnamoorthy and Yu, 2004).
    """
    if not records:
        return 1.0, np.inf
    draw_count, k = whitened_draws.shape
    scales = np.array([record.scale for record in records])
    degrees = np.array([record.degrees_of_freedom for record in records])
    ranks = np.minimum([record.dimension for record in records], k)

    references = np.array([record.reference_draws.ravel() for record in records])
    references -= references.mean(axis=1, keepdims=True)
    totals = (draw_count - 1) * np.sum(references**2, axis=1)
    r_squared = np.sum((references @ whitened_draws) ** 2, axis=1) / np.where(totals, totals, 1)
    # For an unrelated sample, R² has the mean k / draws and the sd √(2k) / draws.
    excess = r_squared - k / draw_count
    shares = excess * (excess > MIN_SHARE_STANDARD_ERRORS * np.sqrt(2 * k) / draw_count)
    if not shares.any():
        shares = (degrees == degrees.min()).astype(float)
    traces = k * shares / shares.sum()

    # A record whose trace exceeds its rank represents several independent samples.
    squared_traces = traces * np.minimum(traces, ranks)
    total = np.sum(squared_traces * (1 + 1 / ranks) / degrees)
    scale = float(np.sqrt(traces @ scales**2 / k))
    if total == 0:
        return scale, np.inf
    return scale, float(k * (k + 1) / total)
