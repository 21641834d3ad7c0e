"""The tracer's way into PyTorch."""

import ctypes
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from .channel import give_up
from .framework import Array, Extremes, Framework, Module
from .operations import Operation, Watcher
from .tracer import Tracer

# They leave their result unwritten.
UNWRITTEN = ("empty", "new_empty", "resize")


class PyTorch(Framework):
    name = "pytorch"

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.floats = {torch.float16, torch.bfloat16, torch.float32, torch.float64}

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.torch.Tensor)

    def can_measure(self, value: Any) -> bool:
        if not isinstance(value, self.torch.Tensor) or value.dtype not in self.floats or value.is_meta:
            return False
        if self.torch._C._functorch.is_functorch_wrapped_tensor(value):
            return False
        # Subclasses with operations of their own, such as a fake or a quantized tensor, may have no plain values.
        is_plain = type(value).__torch_dispatch__ is self.torch.Tensor.__torch_dispatch__ or hasattr(value, "to_local")
        return is_plain and value.layout is self.torch.strided and not value.is_nested and value.numel() > 0

    def extremes(self, array: Array) -> tuple[Array, Array]:
        array = array.detach() if array.requires_grad else array
        array = array.to_local() if hasattr(array, "to_local") else array
        # Apple's backend has no aminmax in some releases.
        low, high = (array.amin(), array.amax()) if array.is_mps else array.aminmax()
        return low, high

    def read(self, pairs: Sequence[tuple[Array, Array]]) -> list[Extremes]:
        places: dict[object, list[int]] = defaultdict(list)
        for place, (low, _) in enumerate(pairs):
            places[low.device].append(place)
        found: dict[int, Extremes] = {}
        for on_one_device in places.values():
            with self.torch.autocast("cpu", enabled=False):
                values = self.torch.stack([value for place in on_one_device for value in pairs[place]]).tolist()
            found.update(zip(on_one_device, map(Extremes, values[::2], values[1::2]), strict=True))
        return [found[place] for place in range(len(pairs))]

    def device_of(self, array: Array) -> str:
        device = array.device
        names = {"cuda": "ROCm" if self.torch.version.hip else "CUDA", "mps": "Metal", "xpu": "SYCL"}
        return f"{names.get(device.type, device.type.upper())}{'' if device.index is None else device.index}"

    def version_of(self, array: Array) -> int | None:
        return None if array.is_inference() else int(array._version)

    def identity_of(self, array: Array) -> int:
        return id(array) if hasattr(array, "to_local") else int(array.untyped_storage().data_ptr())

    def converted(self, array: Array, dtype: str) -> Array:
        return array.detach().to(getattr(self.torch, dtype), copy=True)

    def zero_unless(self, condition: Array, array: Array) -> Array:
        return array.detach().masked_fill(~condition.to(array.device), 0)

    def as_columns(self, arrays: Sequence[Array]) -> Array:
        return self.torch.stack(arrays, -1)

    def to_bytes(self, array: Array) -> bytes:
        array = array.detach().cpu().contiguous()
        return ctypes.string_at(array.data_ptr(), array.nbytes)

    def from_bytes(self, floats: bytearray, beside: Array) -> Array:
        return self.torch.frombuffer(floats, dtype=self.torch.float32).to(beside.device)

    def children_of(self, module: Module) -> Iterable[tuple[str, Module]]:
        return [(name, child) for name, child in vars(module).get("_modules", {}).items() if child is not None]

    def weights_of(self, module: Module) -> dict[str, Array]:
        return {name: array for name, array in vars(module).get("_parameters", {}).items() if array is not None}

    def state_of(self, module: Module) -> dict[str, Array]:
        return dict(module._buffers)

    def forward(self, module: Module, *args: object, **kwargs: object) -> object:
        with self.torch.no_grad():
            return module.forward(*args, **kwargs)

    def in_f16(self, module: Module, array: Array) -> AbstractContextManager[object]:
        weight = self.weights_of(module).get("weight")
        is_wider = weight is not None and weight.dtype in (self.torch.float32, self.torch.bfloat16)
        return self.torch.autocast(array.device.type, self.torch.float16) if is_wider else nullcontext()

    def is_recording(self) -> bool:
        torch = self.torch
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            give_up("it replays CUDA graphs, in which no module runs; turn those off in its command")
            return True
        return bool(torch.jit.is_tracing() or torch._C._are_functorch_transforms_active())

    def rank(self) -> int | None:
        group = self.torch.distributed
        has_several = group.is_available() and group.is_initialized() and group.get_world_size() > 1
        return group.get_rank() if has_several else None

    def watching(self, watcher: Watcher) -> AbstractContextManager[object]:
        def dispatch(_mode: object, op: Any, _types: object, args: Any = (), kwargs: Any = None) -> object:
            return watcher.run(lambda: self.operation(op, args, kwargs or {}), op, args, kwargs or {})

        base = self.torch.utils._python_dispatch.TorchDispatchMode
        mode: AbstractContextManager[object] = type("Watching", (base,), {"__torch_dispatch__": dispatch})()
        return mode

    def operation(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Operation | None:
        schema = op._schema
        name = schema.name.replace("::", ".")
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        is_written = [one.name for one in schema.arguments if one.alias_info and one.alias_info.is_write]
        written = [given.get(name) for name in is_written if "cache" not in name]
        if op.is_view and name != "aten.to":
            return None
        return Operation(name, written, name.startswith("aten."), name.partition(".")[2].startswith(UNWRITTEN))


def attach(torch: Any) -> None:
    tracer, module = Tracer(PyTorch(torch)), torch.nn.Module
    call, is_compiling = module.__call__, getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    @functools.wraps(call)
    def traced(self: Module, /, *args: object, **kwargs: object) -> object:
        return call(self, *args, **kwargs) if is_compiling() else tracer.call(self, call, args, kwargs)

    module.__call__ = traced
    compile = torch.compile

    @functools.wraps(compile)
    def tolerant(*args: object, **kwargs: object) -> object:
        # With compilation off, `fullgraph=True` fails for want of a graph.
        return compile(*args, **kwargs | {"fullgraph": False})

    torch.compile = tolerant
    if hasattr(torch.backends, "mha"):
        # It runs a whole TransformerEncoderLayer as one kernel.
        torch.backends.mha.set_fastpath_enabled(False)
    # A copy of a module, or one from a pickle, is made by the second.
    for method in ("__init__", "__setstate__"):
        tracer.layers.note_those_made_by(module, method)
