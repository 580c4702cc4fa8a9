"""A PyMC step method that draws a variable from its prior, when that is its posterior."""

import inspect
import pickle
from typing import NoReturn

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.graph import Constant, ancestors, graph_inputs
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.roles import Role, read_roles
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.prior import ForwardSampler
from lqspherical.typing import Array, Seed


class ExactStep(BlockedStep):
    """Independent draws of a Dirichlet process's variables, if no other term depends on them."""

    name = "exact"
    default_tune_steps = 0

    def __init__(
        self, vars: list[TensorVariable], *, model: pm.Model, rng: Seed = None, **_: object
    ) -> None:
        self.vars = vars
        transformed = []
        for value in vars:
            variable = model.values_to_rvs[value]
            if not is_unconditioned(variable, model):
                raise ValueError(f"The model's density depends on {variable.name}: use NUTS.")
            transform = model.rvs_to_transforms[variable]
            if transform:
                variable = transform.forward(variable, *variable.owner.inputs)
            transformed.append(variable)
        self.sampler = ForwardSampler(transformed)
        self.data = get_model_data(model)
        self.setup_chain(np.random.default_rng(rng), 0, 0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Mix the data into the seed, so that two models under one seed get different weights."""
        super().setup_chain(rng, tune, draws)
        self.sampler.seed(create_data_seeded_rng(int(self.rng.integers(2**63)), *self.data))

    def step(self, point: dict[str, Array]) -> tuple[dict[str, Array], list[dict[str, float]]]:
        with np.errstate(divide="ignore"):  # a stick that rounds to 0 or 1 has an infinite logit
            draws = self.sampler()
        return point | {x.name: draw for x, draw in zip(self.vars, draws, strict=True)}, [{}]

    def __reduce__(self) -> NoReturn:
        """Make ``pm.sample`` run the chains in this process, unless its workers are forked.

        A worker that is not forked imports PyMC, which takes longer than these draws do. It also
        reruns the user's script, which fails unless the script has a ``__main__`` guard.
        """
        raise pickle.PicklingError("ExactStep runs in the process that created it.")

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        model = get_sampled_model()
        is_process = model is not None and read_roles(model).get(var.name) == Role.PROCESS
        if is_process and is_unconditioned(var, model):
            return Competence.IDEAL
        return Competence.INCOMPATIBLE


def get_sampled_model() -> pm.Model | None:
    """Return the model for which PyMC is now selecting step methods.

    PyMC passes ``competence`` only a variable, which has no reference to its dependents, and
    ``pm.sample(model=...)`` enters no context. So the model is read from the caller's arguments.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code is not assign_step_methods.__code__:
        frame = frame.f_back
    return None if frame is None else frame.f_locals["model"]


def is_unconditioned(variable: TensorVariable, model: pm.Model) -> bool:
    """Return whether the variable's own density is the only term of the model that involves it."""
    others = [term for term in model.basic_RVs + model.potentials if term is not variable]
    others += [model.rvs_to_values[observed] for observed in model.observed_RVs]
    return {variable, model.rvs_to_values[variable]}.isdisjoint(ancestors(others))


def get_model_data(model: pm.Model) -> list[Array]:
    """Return the numeric arrays on which the model's deterministic variables depend."""
    roots = [x for x in graph_inputs(model.deterministics) if isinstance(x, TensorVariable)]
    values = [x.data if isinstance(x, Constant) else x.get_value() for x in roots if x.ndim]
    return [x for x in values if x.dtype.kind in "fiu"]
