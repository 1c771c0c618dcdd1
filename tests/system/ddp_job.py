"""An ordinary DDP job, for torchrun. A timed wait stands in for the GPU. It knows nothing of MLCC.

Rank 0 prints when it started and each iteration ended, and a digest of the final weights.
"""

import hashlib
import json
import sys
import time

import torch
import torch.distributed as dist

GPU_S = 0.23
iterations, seed = map(int, sys.argv[1:])

dist.init_process_group("gloo")
torch.manual_seed(seed)
layers = [layer for _ in range(5) for layer in (torch.nn.Linear(1024, 1024), torch.nn.Tanh())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))  # 21 MB
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(seed + 100 * dist.get_rank())

marks = [time.monotonic()]
for _ in range(iterations):
    batch, computed_at = torch.randn(2, 1024), time.monotonic() + GPU_S
    optimiser.zero_grad()
    loss = (model(batch) - batch).square().mean()
    time.sleep(max(0, computed_at - time.monotonic()))
    loss.backward()
    optimiser.step()
    marks.append(time.monotonic())

if dist.get_rank() == 0:
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print(json.dumps({"marks_s": marks, "weights": hashlib.sha256(weights).hexdigest()}))
dist.destroy_process_group()
