"""The Dirichlet process mixture of l_q-spherical kernels.

``frame``, ``truncation`` and ``nodes`` serve both implementations of the posterior. The PyMC model
takes its likelihood from ``distribution``. ``posterior`` runs the Gibbs sampler of ``chains``,
whose compiled steps are in ``gibbs``. Each states the prior in its own way, and the tests
check their shared kernel, in ``density``, against SciPy.
"""
