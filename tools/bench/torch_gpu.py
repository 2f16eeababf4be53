"""PyTorch's side of gpu-check.sh: the steps of `oarlock train` on one GPU, compiled, in bf16 with f32 weights.

It uses autocast, fused attention and fused AdamW, and writes metrics.jsonl as the command does. Step 1 only warms up.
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
            module.compile(dynamic=False)
    return model


def mean_loss(hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = torch.nn.functional.linear(hidden.flatten(0, 1), weight)
    return torch.nn.functional.cross_entropy(logits, targets.flatten())


class Trainer:
    def __init__(self, options: argparse.Namespace) -> None:
        self.device, self.micro_batch = options.device, min(options.micro_batch, options.batch)
        self.model = build_model(options.model)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), options.lr, (0.9, 0.95), weight_decay=0.1, fused=True
        )
        self.all_sequences = torch.tensor(list(options.data.read_bytes())).unfold(
            0, options.seq_len + 1, options.seq_len
        )
        self.loss = torch.compile(mean_loss, dynamic=False)

    def step(self, batch: int) -> float:
        """Returns the loss."""
        self.optimizer.zero_grad()
        losses = []
        for sequences in self.all_sequences[torch.randint(len(self.all_sequences), (batch,))].split(self.micro_batch):
            with torch.autocast(self.device, torch.bfloat16):
                hidden = self.model.base_model(input_ids=sequences[:, :-1]).last_hidden_state
                share = self.loss(hidden, self.model.lm_head.weight, sequences[:, 1:]) * (len(sequences) / batch)
            share.backward()
            losses.append(share.detach())
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return float(torch.stack(losses).sum())

    def warm_up(self, batch: int) -> float:
        """Two short steps, the second with the optimizer's state in memory. Returns the first loss."""
        while True:
            try:
                return [self.step(min(batch, 2 * self.micro_batch)) for _ in range(2)][0]
            except torch.OutOfMemoryError:
                if self.micro_batch == 1:
                    raise
                self.micro_batch //= 2


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    # Only while building: as the default device, it would slow every call of the steps.
    with torch.device(options.device):
        trainer = Trainer(options)
    records = [{"step": 1, "loss": trainer.warm_up(options.batch)}]
    for step in range(2, options.steps + 1):
        began = time.perf_counter()
        record = {"step": step, "loss": trainer.step(options.batch), "micro_batch": trainer.micro_batch}
        record["tokens_per_s"] = options.batch * options.seq_len / (time.perf_counter() - began)
        record["peak_bytes"] = torch.cuda.max_memory_allocated() if options.device == "cuda" else 0
        records.append(record)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--out"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--batch", "--micro-batch", "--seq-len", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for rehearsals")
    train(parser.parse_args())


if __name__ == "__main__":
    main()
