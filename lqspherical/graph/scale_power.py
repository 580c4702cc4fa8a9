"""Recognition of a graph as a power of a scale variable, times a factor that is free of it."""

import pytensor.scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, SpecifyShape

from lqspherical.numerics.graphs import Tensor, evaluate, is_fixed


def depends_on(x: Tensor, variable: Tensor) -> bool:
    return variable in ancestors([x])


def find_scale_power(
    x: Tensor, scale: Tensor, *, scale_is_log: bool, x_is_log: bool = False
) -> float | None:
    """The b for which x = c·s^b, where c is free of s; ``None`` if ``x`` has no such form.

    ``scale`` is s, or log s if ``scale_is_log``. If ``x_is_log``, the form is x = c + b·log s.
    """
    if x is scale:
        return 1.0 if scale_is_log == x_is_log else None
    if not depends_on(x, scale):
        return 0.0
    op = x.owner.op
    scalar_op = op.scalar_op if isinstance(op, Elemwise) else None
    inputs_are_log = x_is_log
    multipliers: list[float] | None
    if isinstance(op, DimShuffle | Alloc | Reshape | SpecifyShape) or isinstance(
        scalar_op, ps.Cast
    ):
        multipliers = [1.0]
    elif isinstance(scalar_op, ps.Log if x_is_log else ps.Exp):
        multipliers = [1.0]
        inputs_are_log = not x_is_log
    elif x_is_log:
        multipliers = _get_log_multipliers(scalar_op, x.owner.inputs)
    else:
        multipliers = _get_multipliers(scalar_op, x.owner.inputs)
    if multipliers is None:
        return None

    total = 0.0
    # The inputs beyond the multipliers are shapes or constants.
    for multiplier, operand in zip(multipliers, x.owner.inputs, strict=False):
        power = find_scale_power(operand, scale, scale_is_log=scale_is_log, x_is_log=inputs_are_log)
        if power is None:
            return None
        total += multiplier * power
    return total


def _get_multipliers(scalar_op: ps.ScalarOp | None, inputs: list[Tensor]) -> list[float] | None:
    """The mᵢ for which operands cᵢ·s^bᵢ give a result with the power Σ mᵢ·bᵢ."""
    match scalar_op, [_get_constant(x) for x in inputs]:
        case ps.Mul(), _:
            return [1.0] * len(inputs)
        case ps.TrueDiv(), _:
            return [1.0, -1.0]
        case ps.Reciprocal(), _:
            return [-1.0]
        case ps.Sqrt(), _:
            return [0.5]
        case ps.Sqr(), _:
            return [2.0]
        case ps.Pow(), [_, float(power)]:
            return [power]
        # PyMC converts a precision to sigma with abs and sign.
        case ps.Abs(), _:
            return [1.0]
        case ps.Sign(), _:
            return [0.0]
    return None


def _get_log_multipliers(scalar_op: ps.ScalarOp | None, inputs: list[Tensor]) -> list[float] | None:
    """The same for operands cᵢ + bᵢ·log s."""
    match scalar_op, [_get_constant(x) for x in inputs]:
        case ps.Add(), _:
            return [1.0] * len(inputs)
        case ps.Sub(), _:
            return [1.0, -1.0]
        case ps.Neg(), _:
            return [-1.0]
        case ps.Mul(), [float(factor), None] | [None, float(factor)]:
            return [factor, factor]
        case ps.TrueDiv(), [None, float(divisor)]:
            return [1 / divisor]
    return None


def _get_constant(x: Tensor) -> float | None:
    if is_fixed(x) and all(x.type.broadcastable):
        return float(evaluate(x).item())
    return None
