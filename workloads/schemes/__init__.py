"""Training schemes that shape a job's traffic, as components for PyTorch.

`marina`, `speculative` and `aggregated` are public, as far as their `__all__` goes.
"""
