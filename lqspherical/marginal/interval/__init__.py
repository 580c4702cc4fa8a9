"""The posterior of a linear model whose responses are rounded or censored.

The joint density of (y, β) in equation 16 of Osiewalski and Steel (1992) does not depend on the
generator g, so neither does its integral over a box of responses. The posterior can therefore be
computed under independent exponential power errors, whose CDF is F:

    p(β, τ | box) ∝ p(β) · τ⁻¹ · Π [F(τ(uᵢ − xᵢβ)) − F(τ(lᵢ − xᵢβ))].

A row with lᵢ = uᵢ contributes its density. ``solver.IntervalSolver`` is the entry point.
"""
