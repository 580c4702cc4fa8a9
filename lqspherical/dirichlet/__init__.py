"""The Dirichlet process posterior of an unknown distribution P, and functionals of P."""
