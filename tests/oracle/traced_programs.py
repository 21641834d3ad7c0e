"""Small PyTorch programs for the Python tracer, each with one fault or one trap. The argument names one."""

import copy
import dataclasses
import os
import sys
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

WIDTH = 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.gate, self.up, self.down = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        # Neither mask is a fault.
        scores = normed @ normed.mT / WIDTH
        ahead = torch.ones_like(scores, dtype=torch.bool).triu(1)
        weights = (scores.masked_fill(ahead, -torch.inf) + ahead.to(x.dtype) * torch.finfo(x.dtype).min).softmax(-1)
        x = x + weights @ normed
        x += self.down(self.gate(normed).relu() * self.up(normed))
        return x


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x: Tensor, attention_mask: Tensor | None = None, positions: Tensor | None = None) -> Tensor:
        # A slice registers the blocks again, under a parent with no name.
        for layer in self.layers[:3]:
            x = layer(x)
        return x


def planted(dtype: torch.dtype = torch.float16, **biases: float) -> Model:
    """Block 1's layers of those names give just that value."""
    model = Model()
    for name, value in biases.items():
        layer = getattr(model.layers[1], name)
        layer.weight.data.zero_()
        layer.bias.data.fill_(value)
    return model.to(dtype)


def with_a_large_output() -> Model:
    """The output of layers.1.down is 64 x 40 x 40."""
    model = planted(gate=40, up=1, down=0)
    model.layers[1].down.weight.data.fill_(40)
    return model


def run(model: nn.Module, *shape: int, **more: Any) -> None:
    with torch.inference_mode():
        output = model(torch.randn(*(shape or (1, 8)), WIDTH).to(next(model.parameters()).dtype), **more)
    print(f"The first values are {output.flatten()[:2].tolist()}.")


class Around(nn.Module):
    def __init__(self, inner: nn.Module, compute: Callable[[Any, Tensor], object]) -> None:
        super().__init__()
        self.inner, self.compute = inner, compute

    def forward(self, x: Tensor) -> object:
        return self.compute(self.inner, x)


def constant(value: float) -> nn.Module:
    layer = nn.Linear(WIDTH, WIDTH)
    layer.weight.data.zero_()
    layer.bias.data.fill_(value)
    return layer.half()


def dropping_nan() -> None:
    padding, ahead = torch.tensor([[True, True, False, False]]), torch.ones(4, 4).triu(1).bool()
    attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    run(Around(attention, lambda inner, x: inner(x, x, x, padding, attn_mask=ahead)[0][:, -1]), 1, 4)
    Around(constant(1), lambda inner, x: inner(x.nan_to_num()))(torch.full((1, WIDTH), torch.nan).half())
    run(Around(nn.Linear(WIDTH, WIDTH), lambda inner, x: torch.vmap(inner)(x)))

    # Each use of this weight moves its estimate on.
    normed = nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH), n_power_iterations=1)
    twin, x = copy.deepcopy(normed), torch.ones(WIDTH)
    assert torch.equal(normed(x), twin.forward(x))


def hooked() -> None:
    layer = constant(8)
    layer.register_forward_hook(lambda _, __, output: output * 1e4)
    run(layer)


def encoder_layer() -> None:
    layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True).eval()
    layer.linear1 = constant(40)
    layer.linear2.weight.data.fill_(40)
    run(layer.half())


def with_a_loss() -> None:
    model = Around(constant(8), lambda inner, x: {"loss": x.mean(), "logits": inner(x) * 1e4})
    model(torch.ones(1, WIDTH).half())


@dataclasses.dataclass
class Results:
    hidden: Tensor
    scores: Tensor


def in_a_result(pack: Callable[[Tensor, Tensor], object]) -> None:
    Around(constant(8), lambda inner, x: pack(x, inner(x).sum(-1) * 1e4))(torch.ones(1, WIDTH).half())


def in_the_loss() -> None:
    nn.MSELoss()(constant(300)(torch.ones(1, WIDTH).half()), torch.zeros(1, WIDTH).half())


def with_its_input_overwritten() -> None:
    layer = constant(0)
    layer.weight.data.fill_(40)
    with torch.inference_mode():
        Around(layer, lambda inner, x: inner(x) + x.mul_(0.01))(torch.full((1, WIDTH), 40.0).half())


def under_its_own_autocast() -> None:
    layers = nn.Sequential(constant(40), constant(0)).float()
    layers[1].weight.data.fill_(40)
    run(Around(layers, torch.autocast("cpu", torch.float16)(lambda inner, x: inner(x))))


def beside_a_mask_parameter() -> None:
    model = Around(constant(300), lambda inner, x: (inner(x) * inner(x) + model.causal[0]).softmax(-1))
    model.causal = nn.Parameter(torch.full((WIDTH, WIDTH), -torch.inf).triu(1).half(), requires_grad=False)
    run(model)


def in_the_decoder() -> None:
    """Only the decoder's last token overflows, in a place that is padding for the encoder."""
    from transformers import BartConfig, BartForConditionalGeneration

    sizes = {"d_model": WIDTH, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = BartForConditionalGeneration(BartConfig(vocab_size=9, tie_word_embeddings=False, **sizes)).half().eval()
    last = torch.tensor([0, 0, 40]).half()[:, None]
    model.model.decoder.layers[0].register_forward_hook(lambda _, __, output: output * 0 + last)
    model.lm_head.weight.data.fill_(40)
    ids = torch.full((2, 3), 5)
    model(input_ids=ids, attention_mask=torch.tensor([[1, 1, 0]] * 2), decoder_input_ids=ids)


def training(first: nn.Module, x: Tensor) -> None:
    model = nn.Sequential(first, constant(1)).half()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        model(x).sum().backward()
        optimizer.step()


def infinite_on_purpose(dtype: torch.dtype, then: Callable[[Tensor], Tensor] = lambda table: table) -> None:
    distances = Around(nn.Linear(WIDTH, WIDTH), lambda inner, x: (inner(x) @ x.T).fill_diagonal_(torch.inf))
    run(Around(distances, lambda inner, x: then(inner(x) + 1)).to(dtype), 8)


def with_a_mask_in_its_result() -> None:
    model = Around(constant(1), lambda inner, x: inner(x.nan_to_num()).masked_fill(x.isnan(), -torch.inf))
    model(torch.tensor([[1, torch.nan] * (WIDTH // 2)]).half())


def partly_downwards() -> None:
    run(Around(constant(-4e4), lambda inner, x: inner(x) * (1 + (x > 0).half())))


def healthy() -> None:
    class Biased(nn.Linear):
        def forward(self, x: Tensor) -> Tensor:
            return super().forward(x) + torch.zeros(())

    class WithAMask(Model):
        def forward(self, x: Tensor) -> Tensor:
            return super().forward(x).masked_fill(x > 0, -torch.inf)

    run(copy.deepcopy(Model().half()))
    run(WithAMask().half())
    run(Model().half(), 0, 8)
    model = nn.Sequential(Biased(WIDTH, WIDTH), nn.ReLU(inplace=True), Model())
    with torch.autocast("cpu", torch.bfloat16):
        nn.MSELoss()(model(torch.randn(2, 8, WIDTH)), torch.zeros(2, 8, WIDTH)).backward()
    torch.jit.trace(nn.Linear(2, 2), torch.ones(2))
    torch.vmap(nn.Linear(2, 2))(torch.ones(3, 2))
    torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2)))(torch.ones(2))
    Model().to("meta")(torch.ones(1, 8, WIDTH, device="meta"))
    dropping_nan()
    try:
        model(torch.ones(3))
    except RuntimeError:
        run(model)
    if os.fork() == 0:
        nn.Linear(2, 2)(torch.ones(2))
        os._exit(0)
    os.wait()
    print(torch.zeros(12, 12), *(f"step {step}: loss 0.6931, lr 0.0001" for step in range(50)), sep="\n")


def damaged() -> None:
    model = planted()
    model.layers[2].norm.weight.data[5] = torch.nan
    run(model)


def handed_in() -> None:
    planted()(torch.full((1, 8, WIDTH), torch.nan).half())


def crash() -> None:
    torch.multinomial(with_a_large_output()(torch.randn(8, WIDTH).half()).softmax(-1), 1)


def cancelling_sums() -> None:
    """Its result is near 0, after a sum of 32 x 4,096."""
    model = planted(torch.bfloat16, gate=64, up=1, down=0)
    model.layers[1].down.weight.data[0] = torch.tensor([64.0, -64.0]).repeat_interleave(WIDTH // 2)
    run(model)


def large_input() -> None:
    """Its inputs are more than the tracer keeps."""
    model = nn.Sequential(nn.Linear(4096, 1), nn.Linear(1, 1)).half()
    model[0].weight.data.fill_(25)
    model(torch.ones(1, 4096).half().expand(33_000, -1))


def padded_batch() -> None:
    class Rows(nn.Sequential):
        def forward(self, x: Tensor, attention_mask: Tensor) -> Tensor:
            return super().forward(x.masked_fill(attention_mask[..., None] == 0, torch.nan))[:, -1]

    model = Rows(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)).half()
    run(model, 2, 3, attention_mask=torch.ones(2, 3).triu())
    run(model, 1, 3, attention_mask=torch.tensor([[0, 1, 1]]))


def compiled() -> None:
    def broken_compiler(graph: Callable[..., list[Tensor]], _: object) -> Callable[..., list[Tensor]]:
        return lambda *inputs: [output * torch.nan for output in graph(*inputs)]

    run(torch.compile(Model(), backend=broken_compiler, fullgraph=True))


def one_rank(rank: int, store: str) -> None:
    class Shard(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.part, self.norm = (with_a_large_output() if rank else planted()), nn.LayerNorm(WIDTH).half()

        def forward(self, x: Tensor) -> Tensor:
            x = self.part(x)
            torch.distributed.all_reduce(x)
            return self.norm(x)

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    run(Shard())
    torch.distributed.destroy_process_group()


def ranks() -> None:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_rank, (f"{folder}/store",), 2)


def mock_engine(module: str, source: str) -> Any:
    """A module with that name and those classes, which the tracer sees being imported."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, *module.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True)
        path.write_text(source)
        sys.path.insert(0, folder)
        return __import__(module, fromlist=["*"])


def warm_up_and_padding() -> None:
    """What vLLM does only on a GPU: it warms up on any values, and leaves the rows of its padding unwritten."""
    source = "class WorkerWrapperBase:\n def init_worker(self): pass\n def execute_model(self, batch): batch.run()"
    worker, model = mock_engine("vllm.v1.worker.worker_base", source).WorkerWrapperBase(), nn.Linear(4, 4).half()
    model.forward = lambda x, positions: nn.functional.linear(x, model.weight, model.bias)
    rows = torch.ones(8, 4).half().index_fill(0, torch.arange(5, 8), torch.nan)
    worker.init_worker()
    model(rows * torch.nan, positions=torch.arange(8))
    step = types.SimpleNamespace(total_num_scheduled_tokens=5, run=lambda: model(rows, positions=torch.arange(8)))
    worker.execute_model(step)


def flan_t5(to_half: bool) -> None:
    from transformers import AutoTokenizer, T5ForConditionalGeneration

    name = "google/flan-t5-small"
    tokenizer, model = AutoTokenizer.from_pretrained(name), T5ForConditionalGeneration.from_pretrained(name)
    model = model.half() if to_half else model.bfloat16()
    prompt = tokenizer("translate English to German: The house is wonderful.", return_tensors="pt")
    print(tokenizer.decode(model.generate(**prompt, max_new_tokens=8)[0], skip_special_tokens=True))


PROGRAMS: dict[str, Callable[[], None]] = {
    "output": lambda: run(with_a_large_output()),
    "gate-times-up": lambda: run(planted(gate=300, up=300)),
    "residual": lambda: run(nn.Sequential(planted(down=-4e4), planted(down=-4e4))),
    "downwards": lambda: run(Around(constant(-4e4), lambda inner, x: inner(x) + inner(x))),
    "in-a-tuple": lambda: in_a_result(lambda x, scores: (x, x, scores)),
    "in-a-dataclass": lambda: in_a_result(Results),
    "in-an-object": lambda: in_a_result(lambda x, scores: types.SimpleNamespace(logits=x, more={"scores": [scores]})),
    "trained-linear": lambda: training(nn.Linear(WIDTH, WIDTH), torch.ones(1, WIDTH).half()),
    "trained-embedding": lambda: training(nn.Embedding(2, WIDTH), torch.tensor([0])),
    "distances": lambda: infinite_on_purpose(torch.float32),
    "nearest-in-f16": lambda: infinite_on_purpose(torch.float16, lambda table: table.amin(-1)),
    "overflow-after-distances": lambda: infinite_on_purpose(torch.float16, lambda table: table.amin(-1) ** 2 * 6e4),
    "distances-times-zero": lambda: infinite_on_purpose(torch.float32, lambda table: table * 0),
    "flan-t5-half": lambda: flan_t5(True),
    "flan-t5-bfloat16": lambda: flan_t5(False),
}

if __name__ == "__main__":
    (PROGRAMS.get(sys.argv[1]) or globals()[sys.argv[1].replace("-", "_")])()
