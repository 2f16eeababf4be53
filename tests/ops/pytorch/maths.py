"""PyTorch's values and gradients for maths.h, at ordinary numbers and at kinks, ties, infinities and NaN."""

from functools import partial
from math import inf, nan

import torch
from fixture import Fixture, drawn
from torch.nn import functional

fixture = Fixture(__file__)

awkward = torch.tensor([nan, -inf, -100, -2, -0.5, 0, 0.25, 1, 3, 88.5, 100, inf])
for name in ("abs", "square", "sqrt", "exp", "log", "relu", "sigmoid", "tanh"):
    fixture.add(name, getattr(torch, name), [awkward])
for name in ("sin", "cos"):
    fixture.add(name, getattr(torch, name), [torch.cat([awkward, torch.tensor([2.0**30, -(2.0**100)])])])
fixture.add("negate", torch.neg, [awkward])
fixture.add("silu", functional.silu, [awkward])
fixture.add("scale", lambda x: x * -0.3, [awkward], ".scale = -0.3")
fixture.add("shift", lambda x: x + 0.3, [awkward], ".scale = 0.3")
fixture.add("clip", lambda x: x.clamp(-0.5, 1), [awkward], ".low = -0.5, .high = 1")
fixture.add("clip", lambda x: x.clamp(min=0), [awkward], ".high = INFINITY", "from below")
fixture.add("clip", lambda x: x.clamp(2, 1), [awkward], ".low = 2, .high = 1", "crossed")

pairs = [(nan, 1), (1, nan), (inf, inf), (-inf, 3), (2, -inf), (0, 0), (0, 2), (0, -1), (3, 0), (-2, -2), (-2, 3)]
pairs += [(-2, 0.5), (0.25, 0.5), (3, 2)]
left, right = torch.tensor(pairs).T
arithmetic = {"add": torch.add, "subtract": torch.sub, "multiply": torch.mul, "divide": torch.div, "power": torch.pow}
for name, function in (arithmetic | {"maximum": torch.maximum, "minimum": torch.minimum}).items():
    fixture.add(name, function, [left, right])
    fixture.add(name, function, [drawn(2, 1, amplitude=1, offset=2), drawn(3, amplitude=1, offset=2)])
fixture.add("equal", torch.eq, [left, right])
for name in ("not_equal", "less", "less_equal", "greater", "greater_equal"):
    fixture.add(name, getattr(torch, name), [left, right])
fixture.add("where", lambda a, b, c: torch.where(c != 0, a, b), [left, right], indexes=torch.arange(len(pairs)) % 2)
fixture.add(
    "where", lambda a, b, c: torch.where(c != 0, a, b), [drawn(2, 1), drawn()], indexes=torch.tensor([1, 0, -1])
)

rows = torch.tensor([[1, 3, 3, 3], [-inf, -inf, -inf, -inf], [2, nan, inf, nan], [-1, inf, -1, 0], [-inf, 2, 0.5, 2]])
reductions = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
for name, reduce in (reductions | {"argmax": torch.argmax, "argmin": torch.argmin}).items():
    fixture.add(name, partial(reduce, dim=1), [rows], ".axes = {1, {1}}", "rows")
    fixture.add(name, partial(reduce, dim=0, keepdim=True), [rows.T], ".axes = {1, {0}}, .keep_dims = true", "columns")
    fixture.add(name, reduce, [drawn(2, 3)], note="all")
long_rows = torch.cat([torch.full((5, 9), -inf), rows], 1)
fixture.add("argmax", partial(torch.argmax, dim=1), [long_rows], ".axes = {1, {1}}", "longer rows")
for name, reduce in reductions.items():
    fixture.add(name, partial(reduce, dim=(-1, 0)), [drawn(2, 2, 2)], ".axes = {2, {-1, 0}}", "apart")
for name in ("sum", "mean"):
    fixture.add(name, partial(reductions[name], dim=1), [drawn(2, 0)], ".axes = {1, {1}}", "of nothing")
for name in ("softmax", "log_softmax"):
    fixture.add(name, partial(getattr(torch, name), dim=-1), [rows], ".axis = -1")
    fixture.add(name, partial(getattr(torch, name), dim=0), [drawn(3, 2)])


def loss(terms: torch.Tensor) -> torch.Tensor:
    return torch.stack([terms.sum(), torch.tensor(terms.numel())])


fixture.add(
    "mean_squared_error", lambda a, b: loss(functional.mse_loss(a, b, reduction="none")), [drawn(2, 3), drawn(2, 3)]
)
fixture.add("loss_from", loss, [drawn(2, 3)])
fixture.add("loss_from", lambda x, mask: loss(x[mask != 0]), [rows], note="masked", indexes=rows.isfinite().int())
fixture.write()
