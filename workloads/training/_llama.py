"""Hugging Face's Llama at a given size, with random weights and random text."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from mlcc_workloads.training import _layers

VOCABULARY, HEAD = 256, 16
TOKENS, TOKENS_WITH_A_WAIT = 256, 8
SQUARES = 10
"""A layer's weights, in squares of the model's width."""


def build(args: argparse.Namespace, rank: int) -> Any:
    heads = max(1, round(math.sqrt(args.size / (4 * SQUARES * args.layers)) / HEAD))
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=heads * HEAD,
        intermediate_size=2 * heads * HEAD,
        num_attention_heads=heads,
        num_hidden_layers=args.layers,
        use_cache=False,
    )
    torch.manual_seed(args.seed)
    model, wait = transformers.LlamaForCausalLM(config), _layers.Wait(args, rank, args.layers)
    for layer in model.model.layers:
        layer.mlp.register_forward_hook(lambda module, inputs, output: wait(output))
    return model


class Text(torch.utils.data.IterableDataset[dict[str, torch.Tensor]]):
    def __init__(self, args: argparse.Namespace, seed: int) -> None:
        self._length = TOKENS_WITH_A_WAIT if args.wait else TOKENS
        self._generator = torch.Generator().manual_seed(seed)

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        while True:
            tokens = torch.randint(VOCABULARY, (self._length,), generator=self._generator)
            yield {"input_ids": tokens, "labels": tokens}
