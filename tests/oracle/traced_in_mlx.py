"""Two compiled MLPs in MLX, in f16. The arguments are the values of the second one's `gate` and `up`."""

import sys

import mlx.core as mx
from mlx import nn

WIDTH = 64


@mx.compile
def gated(gate: mx.array, up: mx.array) -> mx.array:
    return gate * up


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def __call__(self, x: mx.array) -> mx.array:
        return self.down(gated(self.gate(x), self.up(x)))


model = nn.Sequential(Mlp(), Mlp())
second = model.layers[1]
second.gate.weight, second.up.weight, second.down.weight = (mx.full((WIDTH, WIDTH), one) for one in (0.0, 0.0, 40.0))
second.gate.bias, second.up.bias = (mx.full(WIDTH, float(value)) for value in sys.argv[1:])
model.set_dtype(mx.float16)
print(f"The first value is {mx.compile(model)(mx.ones((2, WIDTH), mx.float16))[0, 0].item()}.")
