"""One rank of PyTorch's side of compare.py: the steps of `oarlock train`, with DDP or FSDP2 and fused AdamW.

It stays between its timed runs, so that it starts and compiles once. Each line of its input is a request, `steps N` or
`limit`, and gets a line of JSON.
"""

import argparse
import itertools
import json
import os
import resource
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
LIMIT_ROWS, LIMIT_INPUTS, LIMIT_OUTPUTS = 1024, 512, 1408  # of the linear layer that sets the limit
LIMIT_REPEATS = 100


def shard(model: torch.nn.Module, layers: list[torch.nn.Module], options: argparse.Namespace) -> None:
    mesh = init_device_mesh("cpu", (options.ranks,))
    precision = MixedPrecisionPolicy(param_dtype=DTYPES[options.dtype], reduce_dtype=torch.float32)
    # The root comes last, and takes what is left: the embedding, the final norm and the output layer.
    for unit in (*layers, model):
        fully_shard(unit, mesh=mesh, mp_policy=precision)


def build_model(config: transformers.PretrainedConfig, options: argparse.Namespace) -> torch.nn.Module:
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="sdpa")
    model.eval()  # which turns dropout off, and nothing else
    layers = [module for module in model.modules() if isinstance(module, transformers.GradientCheckpointingLayer)]
    if options.mode == "compiled":
        # A layer at a time: they share one compilation, and the wrapper still communicates between them.
        for layer in layers:
            layer.compile()
        model.loss_function = torch.compile(model.loss_function)
    if options.wrapper == "fsdp2":
        shard(model, layers, options)
    if options.wrapper == "fsdp2" or options.ranks == 1:
        return model
    return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def median_seconds(matmul: Callable[[], object]) -> float:
    torch.distributed.barrier()
    return statistics.median(timeit.repeat(matmul, number=1, repeat=LIMIT_REPEATS))


def matmul_rate(dtype: torch.dtype) -> float:
    """This rank's FLOP/s while all ranks multiply, by the faster of PyTorch's BLAS and oneDNN."""
    inputs = torch.randn(LIMIT_ROWS, LIMIT_INPUTS, dtype=dtype)
    weight = torch.randn(LIMIT_OUTPUTS, LIMIT_INPUTS, dtype=dtype)
    for_onednn = inputs.to_mkldnn(), weight.to_mkldnn()
    by_blas = median_seconds(lambda: torch.mm(inputs, weight.t()))
    by_onednn = median_seconds(lambda: torch.ops.aten.mkldnn_linear(*for_onednn))
    return 2 * LIMIT_ROWS * LIMIT_INPUTS * LIMIT_OUTPUTS / min(by_blas, by_onednn)


class Trainer:
    def __init__(self, options: argparse.Namespace) -> None:
        config = transformers.AutoConfig.from_pretrained(options.model, use_cache=False)
        self.model = build_model(config, options)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 3e-4, (0.9, 0.95), weight_decay=0.1, fused=True)
        self.autocasts = options.dtype == "bf16" and options.wrapper == "ddp"
        tokens = torch.from_numpy(np.load(options.data)[:-1]).long()
        by_step = tokens.view(-1, options.ranks, options.batch // options.ranks, options.seq_len)
        self.batches = itertools.cycle(by_step[:, options.rank])
        # Six for each weight, and causal attention costs as much as a weight for each position and channel.
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        self.flops_per_token = 6 * (weights + config.num_hidden_layers * options.seq_len * config.hidden_size)

    def time_step(self) -> float:
        sequences = next(self.batches)
        began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocasts):
            loss = self.model(input_ids=sequences, labels=sequences).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return time.perf_counter() - began


def serve(options: argparse.Namespace) -> None:
    # Libraries print too, so the answers get the output to themselves.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.distributed.init_process_group("gloo", options.meeting.as_uri(), rank=options.rank, world_size=options.ranks)
    torch.manual_seed(0)
    trainer = Trainer(options)
    for request, *words in map(str.split, sys.stdin):
        answer: dict[str, object]
        if request == "limit":
            answer = {"tokens_per_s": matmul_rate(DTYPES[options.dtype]) / trainer.flops_per_token}
        else:
            torch.distributed.barrier()
            seconds = [trainer.time_step() for _ in range(int(words[0]))]
            answer = {"seconds": seconds, "peak_rss": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}
        print(json.dumps(answer), file=answers, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--meeting"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--rank", "--ranks", "--batch", "--seq-len"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--dtype", choices=DTYPES, required=True)
    parser.add_argument("--wrapper", choices=["ddp", "fsdp2"], required=True)
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    serve(parser.parse_args())


if __name__ == "__main__":
    main()
