"""Metropolis proposals, one in each module. ``base.Move`` describes how to add one.

``coordinate`` and ``reflective`` import Numba, so callers import them on first use.
"""
