"""Scenario files, the built-in ones, and the catalogue of models that they may name."""

from mlcc_workloads.scenarios.job import Bucket, JobSpec, Send
from mlcc_workloads.scenarios.models import catalogue, find_model
from mlcc_workloads.scenarios.network import MAX_QUEUES, Network, nic_name
from mlcc_workloads.scenarios.scenario import Scenario, find_scenario, load_scenario

__all__ = [
    "MAX_QUEUES",
    "Bucket",
    "JobSpec",
    "Network",
    "Scenario",
    "Send",
    "catalogue",
    "find_model",
    "find_scenario",
    "load_scenario",
    "nic_name",
]
