"""The functions v that measure the size of a vector of errors, in the density τⁿ g(v(τ(x − μ))).

Any positive v with v(a·e) = a·v(e) will do (section 5 of Osiewalski and Steel). It gives the
direction of a draw and the constant c = 1 / (n · volume of {v ≤ 1}); the generator g gives the
radius. Vectors lie along the last axis.
"""

from lqspherical.norms.base import Lq
from lqspherical.norms.imputed import Imputed as Imputed
from lqspherical.norms.linear import AR1, Diagonal, Linear, PanelAR1, from_matrix
from lqspherical.norms.nonlinear import Asymmetric, Homogeneous

__all__ = [
    "AR1",
    "Asymmetric",
    "Diagonal",
    "Homogeneous",
    "Linear",
    "Lq",
    "PanelAR1",
    "from_matrix",
]
