"""PyTorch's concatenations, gathers and batched matmuls."""

import torch
from fixture import Fixture, drawn

fixture = Fixture(__file__)
fixture.add("concatenate", lambda *xs: torch.cat(xs, -1), [drawn(2, 1), drawn(2, 0), drawn(2, 3)], ".axis = -1")
fixture.add("concatenate", lambda *xs: torch.cat(xs), [drawn(1, 2), drawn(2, 2), drawn(1, 2), drawn(1, 2)])

fixture.add("gather", lambda x, i: x.gather(1, i), [drawn(2, 3, 2)], ".axis = 1", indexes=torch.randint(3, (2, 4, 2)))
fixture.add("gather", lambda x, i: x.gather(0, i), [drawn(3, 3)], note="a corner", indexes=torch.randint(3, (4, 2)))
repeated = torch.tensor([2, 0, 2, 2])
fixture.add("index_select", lambda x, i: x.index_select(1, i), [drawn(2, 3, 2)], ".axis = 1", indexes=repeated)
fixture.add("index_select", lambda x, i: x[:, i], [drawn(2, 3)], ".axis = -1", indexes=repeated.reshape(2, 2))

for left, right in [
    ((2, 2, 3), (2, 3, 2)),
    ((2, 1, 1, 2), (3, 2, 2)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3,)),
    ((3,), (3,)),
]:
    fixture.add("batched_matmul", torch.matmul, [drawn(*left), drawn(*right)])

fixture.write()
