"""DeepCC, the learned baseline: a DDPG actor sets each flow's rate every 50 ms.

`flow` runs an `actor` with NumPy alone. `training` needs PyTorch, and `mlcc deepcc` drives it.
"""
