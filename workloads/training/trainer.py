"""Hugging Face's Trainer, which runs DDP and its own loop."""

import argparse
import os
import tempfile
from typing import Any

import torch
import transformers

from mlcc_workloads.training import _layers, _llama, _loop


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, steps: _loop.Steps) -> None:
        self._steps = steps

    def on_train_begin(self, *args: Any, **keywords: Any) -> None:
        self._steps.begin()

    def on_step_end(self, *args: Any, **keywords: Any) -> None:
        self._steps.end_one()


def main(args: argparse.Namespace) -> None:
    model = _llama.build(args, rank := int(os.environ["RANK"]))
    steps = _loop.Steps(args, rank, lambda: _layers.as_arrays(model.parameters()))
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            max_steps=args.iterations,
            per_device_train_batch_size=_loop.batch_size(args),
            learning_rate=args.lr,
            lr_scheduler_type="constant",
            seed=args.seed,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            disable_tqdm=True,
        )
        text, callbacks = _llama.Text(args, args.seed), [Reporter(steps)]
        trainer = transformers.Trainer(model, settings, train_dataset=text, callbacks=callbacks)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()


if __name__ == "__main__":
    _loop.run(main)
