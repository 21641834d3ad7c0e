"""Measures the modules of a PyTorch or MLX program, and sends their peaks to vdiag.

It imports nothing but the standard library, and does nothing until the program has imported one of the two.
"""

import importlib
import importlib.machinery
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

# What to call, in this package, once each module has been imported.
PATCHES = {
    "torch": "pytorch.attach",
    "mlx.nn": "mlx.attach",
    "vllm.engine.arg_utils": "engines.run_vllm_eagerly",
    "vllm.v1.worker.worker_base": "engines.follow_vllms_requests",
    "sglang.srt.server_args": "engines.run_sglang_eagerly",
    "sglang.srt.model_executor.model_runner": "engines.follow_sglangs_requests",
}


def patch(module: ModuleType) -> None:
    from .channel import give_up

    file, function = PATCHES[module.__name__].split(".")
    try:
        getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)
    except Exception as error:
        give_up(f"this release of {module.__name__} is not as the tracer expects ({error!r})")


class Finder:
    """Lets the usual finders load each module, and patches it afterwards."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in PATCHES:
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module"):
            run: Callable[[ModuleType], None] = loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    patch(module)

            loader.exec_module = run_and_patch
        return spec


def install() -> None:
    sys.meta_path.insert(0, Finder())
    # A .pth file may have imported one already.
    for name in PATCHES.keys() & sys.modules.keys():
        patch(sys.modules[name])
