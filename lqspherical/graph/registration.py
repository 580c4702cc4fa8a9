"""Everything that the import of this package registers with PyTensor and PyMC.

None of it changes the density, the draws or the display of a model that contains none of this
package's Ops. Registration is idempotent, since notebooks reload modules.
"""

from pymc.model.core import BaseModel
from pymc.printing import str_for_model
from pymc.step_methods import STEP_METHODS
from pytensor.compile.mode import optdb
from pytensor.graph import Apply, ancestors
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import Rewriter, in2out
from pytensor.graph.rewriting.db import RewriteDatabase

from lqspherical.data.roles import ROLES_VARIABLE
from lqspherical.dirichlet.exact_step import ExactStep
from lqspherical.graph.fused import rewrites
from lqspherical.graph.variables import create_model_view
from lqspherical.norms.log_lq import LogLq
from lqspherical.numerics.callbacks import register_with_jax
from lqspherical.numerics.graphs import FUSE_REWRITE_NAME, Tensor

# Positions in PyTensor's sequence of rewrites: canonicalization is at 1, and loop fusion at 49.
AFTER_CANONICALIZATION = 1.1
BEFORE_LOOP_FUSION = 48.99
AFTER_ALL_REWRITES = 100


def _register_rewrite(
    database: RewriteDatabase, name: str, rewriter: Rewriter, *tags: str, **options: float
) -> None:
    if name not in database:
        database.register(name, rewriter, *tags, **options)


# Samplers canonicalize before they differentiate. Canonicalization runs its graph rewriters before
# its node rewriters, so fusion sees a linear model as it was written, and precedes the inlining.
_register_rewrite(
    optdb["canonicalize"], FUSE_REWRITE_NAME, in2out(rewrites.fuse_linear_norm), "fast_run"
)
_register_rewrite(
    optdb["canonicalize"], "lqspherical_inline", rewrites.inline_log_lq, "fast_run", "fast_compile"
)
_register_rewrite(
    optdb,
    "lqspherical_jax",
    in2out(rewrites.inline_log_norm),
    "jax",
    position=AFTER_CANONICALIZATION,
)
_register_rewrite(
    optdb, "lqspherical_callbacks", in2out(register_with_jax), "jax", position=AFTER_ALL_REWRITES
)
_register_rewrite(
    optdb,
    "lqspherical_smooth",
    in2out(rewrites.smooth_gradient_for_nutpie),
    "numba",
    position=AFTER_CANONICALIZATION,
)
_register_rewrite(
    optdb,
    "lqspherical_constants",
    rewrites.prevent_constant_inlining,
    "numba",
    position=BEFORE_LOOP_FUSION,
)


@_vectorize_node.register(LogLq)
def _vectorize_log_lq(op: LogLq, node: Apply, errors: Tensor) -> list[Tensor]:
    return op.build_reference_graph(errors)


def _format_model(model: BaseModel) -> str:
    """``print(model)`` gives the equations of a model that uses this package, as notebooks do."""
    ops = (x.owner.op for x in ancestors(model.named_vars.values()) if x.owner)
    if not any(type(op).__module__.startswith("lqspherical.") for op in ops):
        return repr(model)
    data_vars = [x for x in model.data_vars if not x.name.endswith(ROLES_VARIABLE)]
    return str_for_model(create_model_view(model, data_vars=data_vars))


if BaseModel.__str__ is object.__str__:
    BaseModel.__str__ = _format_model
if ExactStep not in STEP_METHODS:
    STEP_METHODS.append(ExactStep)
