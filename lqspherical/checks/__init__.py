"""Tests of a sampler's draws, and of the coverage of a method's regions."""

from lqspherical.checks.coverage import coverage_study
from lqspherical.checks.marginal import check_marginal
from lqspherical.checks.samplers import compare_samplers

__all__ = ["check_marginal", "compare_samplers", "coverage_study"]
