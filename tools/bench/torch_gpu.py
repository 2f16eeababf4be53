"""PyTorch's side of gpu-check.sh: the steps of `oarlock train` on one GPU, compiled, in bf16 with f32 weights.

It uses autocast, fused attention and fused AdamW, and writes metrics.jsonl as the command does.
"""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers


def build_model(folder: Path) -> transformers.PreTrainedModel:
    config = transformers.AutoConfig.from_pretrained(folder, use_cache=False)
    model: transformers.PreTrainedModel
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="sdpa")
    model.eval()  # which turns dropout off, and nothing else
    # A layer at a time. They share one compilation, and are told that attention is causal rather than given a mask.
    for module in model.modules():
        if isinstance(module, transformers.GradientCheckpointingLayer):
            module.compile()
    return model


def mean_loss(hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = torch.nn.functional.linear(hidden.flatten(0, 1), weight)
    return torch.nn.functional.cross_entropy(logits, targets.flatten())


def train(options: argparse.Namespace) -> None:
    torch.set_default_device(options.device)
    torch.manual_seed(0)
    model = build_model(options.model)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    all_rows = torch.tensor(list(options.data.read_bytes())).unfold(0, options.seq_len + 1, options.seq_len)
    compiled_loss = torch.compile(mean_loss)
    lines = []
    for step in range(1, options.steps + 1):
        began = time.perf_counter()
        losses = []
        for rows in all_rows[torch.randint(len(all_rows), (options.batch,))].split(options.micro_batch):
            with torch.autocast(options.device, torch.bfloat16):
                hidden = model.base_model(input_ids=rows[:, :-1]).last_hidden_state
                share = compiled_loss(hidden, model.lm_head.weight, rows[:, 1:]) * (len(rows) / options.batch)
            share.backward()
            losses.append(share.detach())
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss = torch.stack(losses).sum().item()
        speed = options.batch * options.seq_len / (time.perf_counter() - began)
        peak = torch.cuda.max_memory_allocated() if options.device == "cuda" else 0
        lines.append(json.dumps({"step": step, "loss": loss, "tokens_per_s": speed, "peak_bytes": peak}) + "\n")
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "metrics.jsonl").write_text("".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--out"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--batch", "--micro-batch", "--seq-len", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for rehearsals")
    train(parser.parse_args())


if __name__ == "__main__":
    main()
