"""Writes PyTorch's outputs and gradients as a table in C. Each script beside this one makes the .c file of its name."""

import math
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

LIMIT = 110  # the longest line of the C that is written


def drawn(*shape: int, amplitude: float = 2, offset: float = 0) -> torch.Tensor:
    """Seeded multiples of 1/16, which are short to write, and which bf16 holds up to 16."""
    return ((torch.rand(shape) * 2 - 1) * amplitude * 16 + offset * 16).round() / 16


def number(value: float) -> str:
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    exact = "-0.0" if repr(value) == "-0.0" else repr(value).removesuffix(".0")
    is_bf16 = torch.tensor(value).bfloat16().item() == value
    return exact if is_bf16 else f"{value:.8g}"


def values(tensor: torch.Tensor | None) -> str:
    return "NULL" if tensor is None else f"VALUES({', '.join(map(number, tensor.double().flatten().tolist())) or 0})"


def dims(tensor: torch.Tensor) -> str:
    return f"DIMS({', '.join(map(str, tensor.shape))})" if tensor.dim() else "{0}"


class Fixture:
    def __init__(self, script: str) -> None:
        self.path = Path(script).with_suffix(".c")
        self.ops: list[str] = []
        self.cases: list[str] = []
        torch.manual_seed(0)

    def add(
        self,
        op: str,
        function: Callable[..., torch.Tensor],
        operands: Sequence[torch.Tensor | None],
        settings: str = "",
        note: str = "",
        indexes: torch.Tensor | None = None,
    ) -> None:
        """Adds a case of `op`_op. `function` gets the operands, rounded to bf16, and then any indexes.

        `settings` are the op_case's other members, in C. A loss is a tensor of its sum and its count.
        """
        inputs = [None if x is None else x.bfloat16().float().requires_grad_() for x in operands]
        output = function(*inputs, *([] if indexes is None else [indexes]))
        specs = ", ".join("ABSENT" if x is None else f"{{true, {dims(x)}}}" for x in inputs)
        members = [f'{{&{op}_op, "{note}", {{{specs}}}, {settings}}}', f".output_shape = {dims(output)}"]
        members += [f".operands = {{{', '.join(map(values, inputs))}}}", f".output = {values(output)}"]
        if indexes is not None:
            members += [f".index_shape = {dims(indexes)}", f".indexes = {values(indexes)}"]
        if output.requires_grad:
            seed = drawn(*output.shape)
            seed[seed == 0] = 1
            torch.autograd.backward(output, seed)
            gradients = ", ".join(values(None if x is None else x.grad) for x in inputs)
            members += [f".output_gradient = {values(seed)}", f".gradients = {{{gradients}}}"]
        case = f"{{{', '.join(members)}}},".replace(", }", "}").replace(note, note.replace(" ", "\0"), 1)
        wrapped = textwrap.fill(case, LIMIT, initial_indent=" " * 4, subsequent_indent=" " * 5, break_on_hyphens=False)
        self.cases.append(wrapped.replace("\0", " "))
        self.ops.append(op)

    def write(self) -> None:
        name = self.path.stem
        specs = textwrap.fill(f"extern const op_spec {', '.join(f'{op}_op' for op in dict.fromkeys(self.ops))};", LIMIT)
        lines = [
            f"/* Written by {name}.py, with PyTorch {torch.__version__}. */",
            "/* clang-format off */",
            '#include "tests/ops/case_macros.h"\n\n#include <math.h>\n',
            f"{specs} // NOLINT(readability-redundant-declaration)\n",
            "static const pytorch_case cases[] = {",
            *self.cases,
            "};\n",
            f"const pytorch_table pytorch_{name} = {{cases, COUNT_OF(cases)}};\n",
        ]
        self.path.write_text("\n".join(lines))
