"""The pure functions that select the method and the moves, and that diagnose modes."""

import numpy as np
import pymc as pm
import pytest
from helpers import DARWIN, STACKLOSS, Z
from hypothesis import given
from hypothesis import strategies as st

import lqspherical as lq
from lqspherical.marginal import move_selection as moves
from lqspherical.marginal.local_modes import is_heavily_tied
from lqspherical.marginal.move_selection import MoveCriteria, select_moves
from lqspherical.marginal.multimodality import ModeDiagnosis, diagnose_modes
from lqspherical.marginal.target import Target

NO_NARROW_MODES = ModeDiagnosis()
SEPARATED = ModeDiagnosis(is_separated=True)
NEARLY_STUDENT = {"log_ratio_sd": 0.3, "log_ratio_excess": 1}


@pytest.mark.parametrize(
    ("q", "options", "expected"),
    [
        ((1, 1), {}, ["hamiltonian"]),
        ((1, 1), NEARLY_STUDENT, ["independence"]),
        ((1, 1), NEARLY_STUDENT | {"row_count": 5000}, ["hamiltonian"]),
        ((np.inf, np.inf), {}, ["reflective"]),
        ((np.inf, np.inf), {"is_tempered": True}, ["hamiltonian"]),
        ((1, 50), {"is_q_sampled": True}, ["hamiltonian", "q_random_walk"]),
        ((0.5, 0.5), {"modes": NO_NARROW_MODES}, ["coordinate", "mode_jump"]),
        ((0.9, 0.9), {"modes": NO_NARROW_MODES}, ["hamiltonian", "mode_jump"]),
        ((0.9, 0.9), {"modes": SEPARATED}, ["coordinate", "mode_jump"]),
        (
            (0.5, 0.7),
            {"modes": NO_NARROW_MODES, "is_q_sampled": True},
            ["coordinate", "last_axis", "mode_jump"],
        ),
        (
            (0.5, 0.5),
            {"modes": SEPARATED, "has_prior": True, "step_size": 0.001},
            ["crank_nicolson", "mode_jump"],
        ),
    ],
)
def test_the_documented_moves_are_selected(q, options, expected):
    plan = select_moves(MoveCriteria(3, q[0], np.mean(q), q[1], **options))
    assert list(plan) == [getattr(moves, f"build_{name}_move") for name in expected]


@given(
    q=st.sampled_from([0.3, 0.6, 0.9, 1, 3, np.inf]),
    modes=st.sampled_from([None, NO_NARROW_MODES, SEPARATED]),
    has_prior=st.booleans(),
    step_size=st.floats(1e-9, 2),
)
def test_no_move_is_selected_without_what_it_requires(q, modes, has_prior, step_size):
    criteria = MoveCriteria(3, q, q, q, has_prior=has_prior, modes=modes, step_size=step_size)
    plan = select_moves(criteria)
    assert next(iter(plan.values())) == 1
    assert moves.build_reflective_move not in plan or (q == np.inf and not has_prior)
    assert moves.build_coordinate_move not in plan or (modes is not None and not has_prior)
    assert (moves.build_mode_jump_move in plan) == (modes is not None)


def test_modes_are_separated_only_if_the_draws_occupy_several():
    y = np.repeat([0.0, 1.0], 50)
    target = Target(lq.read_design(y), 0.5, None)
    noise = np.random.default_rng(0).normal(0, 1e-4, (100, 1))
    in_both = diagnose_modes(target.local_modes, target.log_density, y[:, None] + noise)
    in_one = diagnose_modes(target.local_modes, target.log_density, noise)
    assert in_both == ModeDiagnosis(is_heavily_tied=True, is_separated=True)
    assert in_one == ModeDiagnosis(is_heavily_tied=True, is_separated=False)


def test_heavy_ties_are_the_square_root_of_n_beyond_an_elemental_fit():
    assert is_heavily_tied(13, n=100, d=3)
    assert not is_heavily_tied(12, n=100, d=3)
    assert not is_heavily_tied(7, n=9, d=3)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (STACKLOSS, {"q": 2}, "closed form"),
        ((DARWIN,), {"q": 1}, "closed form"),
        ((DARWIN,), {"q": 1, "prior": pm.Normal.dist(0, 50)}, "quadrature"),
        (("stack_loss ~ air_flow", STACKLOSS[1]), {"q": 1.5}, "quadrature"),
        (STACKLOSS, {"q": 1.5}, "Monte Carlo"),
    ],
)
def test_the_default_method_is_the_most_accurate(data, options, expected):
    assert lq.MarginalPosterior(*data, **options).method == expected


@pytest.mark.parametrize(("method", "tolerance"), [("quadrature", 1e-5), ("Monte Carlo", Z * 0.01)])
@pytest.mark.parametrize(
    ("data", "q"),
    [((DARWIN,), 1), ((DARWIN,), np.inf), (("stack_loss ~ air_flow", STACKLOSS[1]), 2)],
)
def test_every_method_matches_the_closed_form(data, q, method, tolerance):
    exact = lq.MarginalPosterior(*data, q=q, method="closed form")
    fit = lq.MarginalPosterior(*data, q=q, method=method)
    assert fit.method == method
    assert np.max(np.abs(fit.mean() - exact.mean()) / exact.std()) < tolerance
    assert np.max(np.abs(fit.std() / exact.std() - 1)) < tolerance
    assert abs(fit.log_evidence() - exact.log_evidence()) < tolerance


@pytest.mark.parametrize("method", ["closed form", "quadrature", "mcmc"])
def test_a_method_that_does_not_apply_is_an_error(method):
    with pytest.raises(ValueError, match=rf"method must be .*'Monte Carlo'.*got '{method}'"):
        lq.MarginalPosterior(*STACKLOSS, q=1, method=method)
