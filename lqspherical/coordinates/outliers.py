"""Coordinates for error models that discount outliers, whose posterior can have several modes."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lqspherical.coordinates.maps import Whitening
from lqspherical.data.design import Design
from lqspherical.data.roles import Role
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.generators import Generator
from lqspherical.marginal.interval.ties import validate_exact_response
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.priors import read_prior
from lqspherical.student.errors import read_errors
from lqspherical.student.importance import weigh_modes
from lqspherical.student.modes import Mode, find_modes
from lqspherical.student.separation import validate_connected_modes
from lqspherical.student.target import StudentTarget
from lqspherical.typing import Array, Distribution, PriorLike

#: Errors with bounded support have no outliers, so their mode is near that of normal errors.
_NEARLY_NORMAL_NU = 1e6
_REMEDY = (
    "Check those rows, and correct or remove them. Or use lq.MMPosterior, which follows the "
    "majority of the rows, or lq.sensitivity, whose Student row weighs the modes."
)


@dataclass(frozen=True)
class ModeCoordinates:
    """Coordinates that start NUTS at one mode of a regression with independent errors.

    Attributes
    ----------
    coefficients
        For ``mu`` or ``beta``, to pass to ``blocks.variable``.
    nu
        For ν, to pass to ``blocks.degrees_of_freedom``; ``None`` unless ν has a prior.
    errors
        A vector of errors of the mode's scale, to pass to ``JeffreysScale``. It is ``None`` if g
        has bounded support, which confines τ through the model's own errors.
    """

    coefficients: Whitening
    nu: Whitening | None
    errors: Array | None


def find_dominant_mode(
    design: Design,
    *,
    nu: float | Distribution = 3,
    g: Generator | None = None,
    prior: PriorLike = None,
) -> ModeCoordinates:
    """Coordinates at the mode that holds the posterior's mass, under independent errors.

    Heavy tails give a mode for each set of rows that could be the outliers, and NUTS stays in the
    one where it starts. The modes are found from robust and elemental fits, and weighed by
    importance sampling.

    Parameters
    ----------
    design
        The data, from [`read_design`][lqspherical.read_design].
    nu
        The degrees of freedom of Student-t errors: a number, or an unnamed distribution.
    g
        The generator of each error, in place of the Student t.
    prior
        The coefficients' prior, as the models take it.

    Raises
    ------
    MultimodalPosteriorError
        If modes that NUTS cannot reach hold over 2% of the mass. The message describes each.
    TiedDataError
        If undeclared rounding or censoring would make the intervals too narrow.

    Examples
    --------
    >>> mode = lq.coordinates.find_dominant_mode(lq.read_design(lq.datasets.darwin()))
    >>> mode.coefficients.start().eval().round().item()
    27.0
    """
    if g is not None and design.bounds is not None:
        raise ValueError(
            "g needs exact responses. Use nu with resolution, censor_limits or censored()."
        )
    errors = read_errors(nu, g)
    validate_exact_response(design, nu=errors.typical_nu)
    target = StudentTarget(design, errors, read_prior(prior, design))
    if errors.is_bounded:
        normal = StudentTarget(design, read_errors(_NEARLY_NORMAL_NU), target.prior)
        return ModeCoordinates(_whiten_coefficients(design, _select_mode(normal)), None, None)
    mode = _select_mode(target)
    nu_coordinates = None
    if errors.nu_prior:
        nu_coordinates = Whitening(mode.point[-1], mode.shape.margin_scales[-1])
    sigma = np.exp(mode.point[target.coefficient_count])
    return ModeCoordinates(
        _whiten_coefficients(design, mode), nu_coordinates, np.full(len(target.y), sigma)
    )


@limit_blas_threads()
def _select_mode(target: StudentTarget) -> Mode:
    modes = find_modes(target)
    if len(modes) == 1:
        return modes[0]
    mixture = weigh_modes(target, modes, create_data_seeded_rng(0, target.y))
    validate_connected_modes(mixture, _REMEDY)
    return modes[mixture.masses.argmax()]


def _whiten_coefficients(design: Design, mode: Mode) -> Whitening:
    count = mode.coefficient_count
    marginal = MultivariateT.of(mode.point[:count], mode.shape.scale[:count].T, mode.shape.df)
    if design.columns:
        return Whitening(marginal.centre, marginal.scale, role=Role.COEFFICIENTS)
    return Whitening(marginal.centre[0], abs(marginal.scale[0, 0]), role=Role.COEFFICIENTS)


def without_outliers(design: Design) -> Design:
    """The data with each row weighted as at the dominant mode under Student errors with ν=3.

    Their least-squares fit is that mode, so they can choose coordinates for a model of your own
    that discounts outliers. They are not data to analyze.
    """
    target = StudentTarget(design, read_errors(3))
    residuals = target.standardize_residuals(_select_mode(target).point)
    root_weights = np.ones(len(design.y))
    root_weights[~np.isnan(design.y)] = 2 / np.hypot(np.sqrt(3), residuals)
    return dataclasses.replace(
        design, y=design.y * root_weights, X=design.X * root_weights[:, None]
    )
