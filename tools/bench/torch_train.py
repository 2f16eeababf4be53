"""PyTorch's side of compare.py: the steps of `oarlock train`, with DDP or FSDP2, fused AdamW and fused attention."""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


def shard(model: torch.nn.Module, layers: list[torch.nn.Module], options: argparse.Namespace) -> None:
    mesh = init_device_mesh("cpu", (options.ranks,))
    compute_dtype = torch.bfloat16 if options.dtype == "bf16" else torch.float32
    precision = MixedPrecisionPolicy(param_dtype=compute_dtype, reduce_dtype=torch.float32)
    # The root comes last, and takes what is left: the embedding, the final norm and the output layer.
    for unit in (*layers, model):
        fully_shard(unit, mesh=mesh, mp_policy=precision)


def build_model(options: argparse.Namespace) -> torch.nn.Module:
    config = transformers.AutoConfig.from_pretrained(options.model, use_cache=False)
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


def train(rank: int, options: argparse.Namespace) -> None:
    meeting_point = (options.out / "ranks").resolve().as_uri()
    torch.distributed.init_process_group("gloo", meeting_point, rank=rank, world_size=options.ranks)
    torch.manual_seed(0)
    model = build_model(options)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    step_tokens = options.batch * options.seq_len
    tokens = torch.from_numpy(np.load(options.data)[: options.steps * step_tokens]).long()
    lines = []
    for step, rows in enumerate(tokens.view(options.steps, options.ranks, -1, options.seq_len)[:, rank], 1):
        began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=options.dtype == "bf16" and options.wrapper == "ddp"):
            loss = model(input_ids=rows, labels=rows).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        lines.append(json.dumps({"step": step, "tokens_per_s": step_tokens / (time.perf_counter() - began)}) + "\n")
    if rank == 0:
        (options.out / "metrics.jsonl").write_text("".join(lines))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--out"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--ranks", "--batch", "--seq-len", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--dtype", choices=["f32", "bf16"], required=True)
    parser.add_argument("--wrapper", choices=["ddp", "fsdp2"], required=True)
    parser.add_argument("--mode", choices=["eager", "compiled"], required=True)
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train, (options,), nprocs=options.ranks)


if __name__ == "__main__":
    main()
