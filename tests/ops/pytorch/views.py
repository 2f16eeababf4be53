"""PyTorch's reshapes, slices, transposes and casts."""

import torch
from fixture import Fixture, drawn

fixture = Fixture(__file__)
fixture.add("reshape", lambda x: x.reshape(3, -1, 2), [drawn(2, 6)], ".shape = DIMS(3, -1, 2)")
fixture.add("reshape", lambda x: x.reshape(()), [drawn(1, 1)])
fixture.add("slice", lambda x: x.narrow(1, 1, 2), [drawn(2, 4, 2)], ".axis = 1, .first = 1, .count = 2")
fixture.add("slice", lambda x: x.narrow(-1, 3, 0), [drawn(2, 3)], ".axis = -1, .first = 3")
fixture.add("transpose", lambda x: x.transpose(0, -1), [drawn(2, 3, 2)], ".other_axis = -1")


# The casts to bf16 and f16 round, because neither holds a third of any of these values.
values = torch.tensor([-8, -3, -2.5, -0.0, 2.5, 3, 8, 380])
fixture.add("third_as", lambda x: (x * (1 / 3)).bfloat16().float(), [values], ".settings = {OLK_BF16}", "bf16")
for name, dtype in (("F16", torch.float16), ("I8", torch.int8), ("I32", torch.int32), ("I64", torch.int64)):
    third = (values * (1 / 3)).to(dtype).double() * 4096
    fixture.add("fixed_third_as", lambda _, out=third: out, [values], f".settings = {{OLK_{name}}}", name.lower())
fixture.write()
