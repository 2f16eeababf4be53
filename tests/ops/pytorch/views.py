"""PyTorch's reshapes, slices, transposes and casts."""

from fixture import Fixture, drawn

fixture = Fixture(__file__)
fixture.add("reshape", lambda x: x.reshape(3, -1, 2), [drawn(2, 6)], ".shape = DIMS(3, -1, 2)")
fixture.add("reshape", lambda x: x.reshape(()), [drawn(1, 1)])
fixture.add("slice", lambda x: x.narrow(1, 1, 2), [drawn(2, 4, 2)], ".axis = 1, .first = 1, .count = 2")
fixture.add("slice", lambda x: x.narrow(-1, 3, 0), [drawn(2, 3)], ".axis = -1, .first = 3")
fixture.add("transpose", lambda x: x.transpose(0, -1), [drawn(2, 3, 2)], ".other_axis = -1")

fixture.write()
