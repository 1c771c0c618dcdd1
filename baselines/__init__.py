"""Algorithms to compare MLCC with, written on the public API. Installed as `mlcc_baselines`.

Each is named in the `mlcc.algorithms` entry points, by a function that takes the algorithm's own
flags and the link's rate in bytes per second, and returns it.

Their programs rely on one rule of the machine: after one `(fallthrough)`, every later event runs.
"""
