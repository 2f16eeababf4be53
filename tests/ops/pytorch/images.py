"""PyTorch's convolutions and pooling."""

import math
from functools import partial

import torch
from fixture import Fixture, drawn
from torch.nn import functional

Pair = tuple[int, int]

fixture = Fixture(__file__)


def settings(*numbers: int) -> str:
    return f".settings = {{{', '.join(str(int(number)) for number in numbers)}}}"


def convolution(operands: list[torch.Tensor], stride: Pair, padding: Pair, dilation: Pair, groups: int) -> None:
    function = partial(functional.conv2d, stride=stride, padding=padding, dilation=dilation, groups=groups)
    fixture.add("conv2d", function, operands, settings(*stride, *padding, *dilation, groups))


def largest(images: torch.Tensor, kernel: Pair, stride: Pair, padding: Pair, round_up: bool, note: str = "") -> None:
    function = partial(functional.max_pool2d, kernel_size=kernel, stride=stride, padding=padding, ceil_mode=round_up)
    fixture.add("max_pool2d", function, [images], settings(*stride, *padding, *kernel, round_up), note)


def average(images: torch.Tensor, kernel: Pair, stride: Pair, padding: Pair, round_up: bool, exclude: bool) -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return functional.avg_pool2d(x, kernel, stride, padding, round_up, count_include_pad=not exclude)

    fixture.add("average_pool2d", function, [images], settings(*stride, *padding, *kernel, round_up, exclude))


convolution([drawn(2, 2, 3, 3), drawn(2, 2, 2, 2), drawn(2)], (1, 1), (0, 0), (1, 1), 1)
convolution([drawn(1, 1, 5, 6), drawn(2, 1, 2, 3)], (2, 3), (1, 2), (3, 2), 1)
convolution([drawn(1, 4, 2, 3), drawn(4, 2, 1, 2), drawn(4)], (1, 1), (0, 1), (1, 1), 2)

largest(drawn(1, 2, 4, 5), (2, 2), (2, 2), (0, 0), False)
largest(drawn(1, 1, 5, 6, offset=-3), (2, 3), (2, 2), (1, 1), True, "rounded up")
largest(torch.ones(1, 1, 3, 3), (2, 2), (1, 1), (1, 0), False, "ties")
special = torch.tensor(
    [[[[math.nan, 1, -math.inf, -math.inf, 1, math.inf], [math.nan, 2, -math.inf, -math.inf, 0, 3]]]]
)
largest(special, (2, 2), (2, 2), (0, 0), False, "not finite")

average(drawn(1, 2, 4, 5), (2, 2), (2, 2), (0, 0), False, False)
average(drawn(1, 1, 4, 5), (3, 2), (2, 2), (1, 1), True, False)
average(drawn(1, 1, 4, 5), (3, 2), (2, 2), (1, 1), True, True)
average(drawn(1, 1, 2, 3), (3, 4), (2, 2), (0, 0), True, False)

fixture.write()
