"""Scenario files and the programs that play them. Installed as `mlcc_workloads`."""
