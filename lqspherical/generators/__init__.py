"""Generators g, each a distribution of the radius r = τ·v(x − μ), with g(r) = c·p(r) / r^(n−1)."""

from lqspherical.generators.base import Generator
from lqspherical.generators.custom import FromLogG, FromRadius
from lqspherical.generators.named import Contaminated, Independent, Kotz, PearsonII, StudentT

__all__ = [
    "Contaminated",
    "FromLogG",
    "FromRadius",
    "Generator",
    "Independent",
    "Kotz",
    "PearsonII",
    "StudentT",
]
