"""PyTorch's per-token log-probabilities."""

import torch
from fixture import Fixture, drawn
from torch.nn import functional


def log_probs(hidden: torch.Tensor, weight: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logits = functional.linear(hidden, weight)
    return -functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="none").view_as(targets)


fixture = Fixture(__file__)
fixture.add("linear_log_probs", log_probs, [drawn(3, 4), drawn(5, 4, amplitude=0.5)], indexes=torch.tensor([4, 0, 2]))
some_ignored = torch.tensor([[1, -100, 6], [-100, 0, 3]])
operands = [drawn(2, 3, 3), drawn(7, 3, amplitude=0.5)]
fixture.add("linear_log_probs", log_probs, operands, note="some ignored", indexes=some_ignored)
fixture.write()
