"""Validation for models that treat every response as exact."""

from lqspherical.blocks.interval import validate_exact_response
from lqspherical.data.design import Design
from lqspherical.exceptions import TiedDataError
from lqspherical.typing import TensorLike


def validate_unrounded_response(design: Design, q: TensorLike) -> None:
    """``validate_exact_response``, for a model that has no likelihood for rounded responses.

    Such a model accepts ``resolution=0``, which declares tied values exact, and no other step.
    """
    if design.bounds is not None:
        raise ValueError(
            "resolution must be None or 0, since this model treats the responses as exact. "
            "models.location and models.regression accept rounded responses."
        )
    try:
        validate_exact_response(design, q)
    except TiedDataError as error:
        raise TiedDataError(
            f"{design.label} has so many tied values that 95% intervals would cover under 90%, "
            "and this model treats them as exact. If they are exact, pass resolution=0. If they "
            "are rounded, use q=2, or pass resolution= to models.location or models.regression."
        ) from error
