"""Writes pytorch.npz: a small network's data, and its weights after six steps of each of PyTorch's optimizers.

network.c is the same network, and parity.c has the same cases. PyTorch works in f64, so that the differences are ours.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.optim import SGD, Adam, AdamW, RMSprop

SHAPES = {"embedding": (11, 12), "up": (20, 12), "bias": (20,), "sometimes": (20,), "head": (5, 20)}
STEPS, ROWS = 6, 7
USES_SOMETIMES, FROZEN_EMBEDDING = (2, 3, 6), (3, 4)

# The optimizer, its settings, the clip, and what differs for a group of `up` and `sometimes`.
Settings = dict[str, Any]
CASES: dict[str, tuple[Any, Settings, float, Settings | None]] = {
    "sgd": (SGD, {"lr": 0.2, "weight_decay": 0.1}, 0, None),
    "momentum": (SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}, 0.5, None),
    "dampening": (SGD, {"lr": 0.1, "momentum": 0.8, "dampening": 0.4}, 0, None),
    "nesterov": (SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.05}, 0, None),
    "adam": (Adam, {"lr": 0.02, "weight_decay": 0.1}, 0, None),
    "adamw": (AdamW, {}, 0, None),
    "rmsprop": (RMSprop, {}, 0, None),
    "rmsprop_momentum": (RMSprop, {"lr": 0.003, "momentum": 0.7, "weight_decay": 0.1}, 0, None),
    "centred": (RMSprop, {"centered": True, "alpha": 0.9, "eps": 1e-3}, 0.5, None),
    "sgd_groups": (SGD, {"lr": 0.2}, 0.5, {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.2}),
    "adamw_groups": (AdamW, {"lr": 0.01}, 0, {"lr": 0.03, "betas": (0.5, 0.9), "weight_decay": 0.5}),
    "rmsprop_groups": (RMSprop, {"lr": 0.002, "momentum": 0.5, "centered": True}, 0, {"momentum": 0, "alpha": 0.8}),
}


def train(case: str, data: dict[str, Any]) -> Any:
    kind, settings, clip, of_group = CASES[case]
    weights = {name: torch.tensor(data[name], dtype=torch.float64, requires_grad=True) for name in SHAPES}
    members = ("up", "sometimes") if of_group else ()
    optimizer = kind([weight for name, weight in weights.items() if name not in members], **settings)
    if of_group:
        optimizer.add_param_group({"params": [weights[name] for name in members], **of_group})
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 - done / 10)
    for step in range(1, STEPS + 1):
        weights["embedding"].requires_grad_(step not in FROZEN_EMBEDDING)
        ids, targets = (torch.from_numpy(data[name][step - 1]).long() for name in ("ids", "targets"))
        hidden = functional.linear(weights["embedding"][ids], weights["up"], weights["bias"])
        if step in USES_SOMETIMES:
            hidden = hidden + weights["sometimes"]
        loss: Any = functional.cross_entropy(functional.linear(functional.gelu(hidden), weights["head"]), targets)
        loss.backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(weights.values(), clip)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return torch.cat([weight.detach().flatten() for weight in weights.values()]).float().numpy()


def main() -> None:
    random = np.random.default_rng(1)
    data: dict[str, Any] = {name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in SHAPES.items()}
    data["ids"] = random.integers(0, SHAPES["embedding"][0], (STEPS, ROWS), np.int32)
    data["targets"] = random.integers(0, SHAPES["head"][0], (STEPS, ROWS), np.int32)
    np.savez(Path(__file__).with_name("pytorch.npz"), **data, **{case: train(case, data) for case in CASES})


if __name__ == "__main__":
    main()
