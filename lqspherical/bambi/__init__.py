"""Exponential power errors in Bambi, which supplies group effects, splines and other terms."""

from lqspherical.bambi.family import bambi_family
from lqspherical.bambi.results import from_bambi

__all__ = ["bambi_family", "from_bambi"]
