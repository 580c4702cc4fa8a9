"""Sequential Monte Carlo and bridge sampling for a density on Rᵈ, independent of any model.

``smc`` carries a population of chains to the density, ``kernel`` makes one Metropolis step with
the proposals in ``moves``, and ``bridge`` estimates the normalizing constant.
"""
