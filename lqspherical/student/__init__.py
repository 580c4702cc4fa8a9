"""The posterior under independent heavy-tailed errors, which can have several modes.

``target`` has its density, ``starts`` and ``modes`` find the modes, ``importance`` estimates their
masses, and ``posterior`` draws from it. ``starts`` and ``kernel`` import Numba.
"""
