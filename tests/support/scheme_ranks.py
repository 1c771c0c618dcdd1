"""What the ranks of test_schemes.py run, each in a process of its own, over gloo on loopback."""

import copy
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.distributed as dist
from networks import join_network
from torch import nn

from mlcc import hooks
from mlcc_workloads.schemes import aggregated, marina, speculative
from mlcc_workloads.training import _wire

SAMPLES = 16


def on_ranks(count, work, *arguments, **options):
    """What `work` returns on each rank."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torch.distributed"])
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(count, context) as pool:
        ranks = [
            pool.submit(_rank, f"file://{folder}/store", rank, count, work, arguments, options)
            for rank in range(count)
        ]
        return [rank.result() for rank in ranks]


def _rank(store, rank, count, work, arguments, options):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store, rank=rank, world_size=count)
    try:
        result = work(rank, *arguments, **options)
        dist.barrier()
        return result
    finally:
        dist.destroy_process_group()


def network(width=8):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1)).double()


def loss_of(model, rank, chosen=None):
    inputs = torch.randn(SAMPLES, 4, generator=torch.Generator().manual_seed(rank)).double()
    inputs = inputs if chosen is None else inputs[chosen]
    return (model(inputs)[:, 0] - inputs.sum(1) - rank).square().mean()


def backward_of(model, rank):
    def backward(chosen=None):
        (loss := loss_of(model, rank, chosen)).backward()
        return loss.item()

    return backward


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).tolist()


def descend(ranks, steps, make=lambda parameters: torch.optim.SGD(parameters, 0.05)):
    """Gradient descent on the ranks' mean loss, in one process."""
    optimizer = make((model := network()).parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        (sum(loss_of(model, rank) for rank in ranks) / len(ranks)).backward()
        optimizer.step()
    return weights(model)


def compress(rank, kind, steps, **settings):
    method = getattr(marina, kind)((model := network()).parameters(), **settings)
    for _ in range(steps):
        method.step(backward_of(model, rank))
    return weights(model)


def solve_least_squares(rank, kind, **settings):
    """The gradient's norm at the end. The workers' own optima differ, so noise would keep it up."""
    torch.manual_seed(0)
    model = nn.Linear(4, 1).double()
    method = getattr(marina, kind)(model.parameters(), lr=0.04, **settings)
    for _ in range(300):
        method.step(backward_of(model, rank))
    model.zero_grad()
    sum(loss_of(model, each) for each in range(dist.get_world_size())).backward()
    return float(torch.cat([p.grad.flatten() for p in model.parameters()]).norm())


def default_settings(rank):
    methods = [
        kind([nn.Parameter(torch.zeros(100))], keep=0.1, smoothness=2, **more)
        for kind in (marina.Marina, marina.Diana)
        for more in ({}, {"samples": 64, "batch": 1})
    ]
    return [(getattr(method, "p", 0), method.lr) for method in methods]


def bytes_by_round(rank):
    method = marina.Marina((model := network(10_000)).parameters(), lr=1e-4, keep=0.1, p=0.5)
    connections, rounds = _wire.connections(), []
    for _ in range(30):
        before = _wire.sent(connections)
        method.step(backward_of(model, rank))
        dist.barrier()
        rounds.append((method.compressed, _wire.sent(connections) - before))
    return rounds


def update_in_backward(rank, kind):
    model = nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=1e-5)
    optimizer = getattr(aggregated, kind)(model.parameters(), 0.05, momentum=0.9)
    aggregated.update_during_backward(model, optimizer)
    for _ in range(4):
        model.zero_grad()
        loss_of(model, rank).backward()
    return weights(model)


def use_server(rank, variable):
    os.environ["MXNET_UPDATE_ON_KVSTORE"] = variable
    optimizer = aggregated.Sgd((model := network()).parameters(), 0.05, momentum=0.9)
    server = aggregated.ParameterServer(optimizer)
    for _ in range(4):
        model.zero_grad()
        if rank:
            loss_of(model, rank).backward()
        server.step()
    return weights(model), bool(optimizer.state)


def speculate(rank, rule):
    """Rank 2 pushes twice just after rank 1 has pulled for its second step."""
    workers, model = dist.new_group([1, 2]), network()
    if rank == 0:
        return speculative.serve(torch.optim.SGD(model.parameters(), 0.05), rule)
    backward, seen = backward_of(model, rank), []

    def overtaken():
        seen.append(weights(model))
        if len(seen) == 1:
            dist.barrier(workers)
            dist.barrier(workers)
            time.sleep(0.01)
        return backward()

    with speculative.Worker(model) as worker:
        if rank == 1:
            worker.step(backward)
            return worker.step(overtaken), len({tuple(each) for each in seen})
        dist.barrier(workers)
        for _ in range(2):
            worker.step(backward)
        dist.barrier(workers)


def train_with_hook(rank, namespace):
    join_network(namespace)
    model = hooks.ddp(nn.parallel.DistributedDataParallel(network()))
    copy.deepcopy(model)
    for _ in range(2):
        with model.no_sync():
            loss_of(model, rank).backward()
        loss_of(model, rank).backward()
        with torch.no_grad():
            loss_of(model, rank)
