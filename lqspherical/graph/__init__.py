"""PyTensor graphs of models: linear forms, the fused norm, collapsing, and registration."""
