"""The degrees of freedom of independent Student-t errors."""

from lqspherical.blocks.priors import constant, variable
from lqspherical.coordinates import Coordinates
from lqspherical.data.design import Design
from lqspherical.generators import Generator
from lqspherical.numerics.graphs import Tensor
from lqspherical.student.errors import read_errors
from lqspherical.student.modes import validate_exact_row_count
from lqspherical.typing import Distribution


def degrees_of_freedom(
    nu: float | Distribution,
    design: Design,
    g: Generator | None = None,
    *,
    coordinates: Coordinates | None = None,
) -> Tensor | None:
    """ν for independent errors: fixed data, or the variable ``nu`` if given a distribution.

    If s rows can be fitted exactly, the posterior is improper unless the errors have moments of
    order (s − d) / (n − s) (Fernández and Steel, 1999). Such data raise an error, under ``g`` too.

    Parameters
    ----------
    nu
        A number, or an unnamed distribution.
    design
        The data.
    g
        The generator of each error. It replaces the Student t, so the result is ``None``.
    coordinates
        Where NUTS starts an unknown ν, from ``coordinates.find_dominant_mode``.
    """
    errors = read_errors(nu, g)
    validate_exact_row_count(design, errors)
    if g is not None:
        return None
    if errors.nu_prior:
        return variable("nu", nu, coordinates=coordinates)
    return constant("nu", errors.tail_index)
