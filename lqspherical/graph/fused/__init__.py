"""log v_q(y − Xβ) and its gradient in one pass over fixed data, the main cost of a NUTS step.

``rewrites`` finds a linear model in a graph, ``layout`` arranges its data, ``op`` represents the
pass in the graph, and ``kernel`` computes it. ``smoothing`` sets the width of the smoothed
gradient. None of them changes a density.
"""
