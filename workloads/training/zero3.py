"""DeepSpeed's ZeRO-3. Each weight is gathered for each pass, and its gradient is scattered."""

import argparse

import deepspeed
import torch

from mlcc_workloads.training import _layers, _llama, _loop, _task


def main(args: argparse.Namespace) -> None:
    rank, local_rank = _task.join()
    model, device = _llama.build(args, rank), _task.pick_device(local_rank)
    width, batch = model.config.hidden_size, _loop.batch_size(args)
    # The first three are what Hugging Face fills in for "auto". The defaults of the last two would
    # keep all of a small model's weights at hand, which no large one has room for.
    sizes = {
        "reduce_bucket_size": width**2,
        "stage3_prefetch_bucket_size": round(0.9 * width**2),
        "stage3_param_persistence_threshold": 10 * width,
        "stage3_max_live_parameters": _llama.SQUARES * width**2,
        "stage3_max_reuse_distance": 0,
    }
    engine, *_ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), args.lr),
        config={
            "train_micro_batch_size_per_gpu": batch,
            "zero_optimization": {"stage": 3, **sizes},
        },
    )
    batches = iter(torch.utils.data.DataLoader(_llama.Text(args, args.seed + rank), batch))

    def step() -> dict[str, float]:
        loss = engine(**{key: value.to(device) for key, value in next(batches).items()}).loss
        engine.backward(loss)
        engine.step()
        return {"loss": loss.item()}

    _loop.train(
        args, rank, step, lambda: _layers.as_arrays(p.ds_tensor for p in model.parameters())
    )
    _task.leave()


if __name__ == "__main__":
    _loop.run(main)
