"""Labels of rows and columns: as coordinates, and in error messages."""

from typing import Any

import numpy as np
import pandas as pd


def flatten_labels(labels: pd.Index) -> pd.Index:
    """Convert labels to a type that can serve as a coordinate and be stored in netCDF."""
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM":
        return labels.rename(None)
    return pd.Index([str(label) for label in labels])


def format_labels(labels: Any, max_count: int = 8) -> str:
    """Format the first ``max_count`` labels for a message."""
    text = ", ".join(repr(label) for label in pd.Index(labels[:max_count]).tolist())
    if len(labels) <= max_count:
        return text
    return f"{text} and {len(labels) - max_count:,} more"


def validate_same_labels(actual: pd.Index, expected: Any, name: str) -> None:
    """Raise if the labels differ. Default labels 0, 1, ... on either side match any labels."""
    actual = flatten_labels(actual)
    expected = flatten_labels(pd.Index(expected))
    positions = pd.RangeIndex(len(expected))
    if not (actual.equals(expected) or actual.equals(positions) or expected.equals(positions)):
        raise ValueError(
            f"{name} is labelled {format_labels(actual)}, but must be {format_labels(expected)}."
        )
