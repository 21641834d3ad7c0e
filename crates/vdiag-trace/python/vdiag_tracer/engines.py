"""What vLLM and SGLang need: no compilation, no blame for a warm-up or for padding, and a way to their KV cache."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from .framework import Array, Module

# While an engine runs on made-up inputs.
is_warming_up = False
# The batch that is running has so many tokens, and then padding.
real_tokens: int | None = None


def before(kind: Any, method: str, action: Callable[..., None]) -> None:
    original = getattr(kind, method)

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        action(*args, *kwargs.values())
        return original(*args, **kwargs)

    setattr(kind, method, wrapped)


def warm_up(*_: object) -> None:
    global is_warming_up
    is_warming_up = True


def begin_a_batch(tokens: object) -> None:
    global is_warming_up, real_tokens
    is_warming_up, real_tokens = False, tokens if isinstance(tokens, int) else None


def run_vllm_eagerly(module: Any) -> None:
    before(module.EngineArgs, "create_engine_config", lambda args, *_: setattr(args, "enforce_eager", True))


def follow_vllms_requests(module: Any) -> None:
    def execute_model(_: object, batch: object = None, *__: object) -> None:
        begin_a_batch(getattr(batch, "total_num_scheduled_tokens", None))

    def execute_dummy_batch(wrapper: Any) -> object:
        warm_up()
        return wrapper.worker.execute_dummy_batch()

    # Only the scheduler's batches pass through the wrapper. A warm-up calls the worker itself.
    before(module.WorkerWrapperBase, "execute_model", execute_model)
    before(module.WorkerWrapperBase, "init_worker", warm_up)
    module.WorkerWrapperBase.execute_dummy_batch = execute_dummy_batch


def run_sglang_eagerly(module: Any) -> None:
    def turn_graphs_off(args: object, *_: object) -> None:
        by_phase = ["disable_decode_cuda_graph", "disable_prefill_cuda_graph"]
        for name in by_phase if hasattr(args, by_phase[0]) else ["disable_cuda_graph"]:
            setattr(args, name, True)

    before(module.ServerArgs, "__post_init__", turn_graphs_off)


def follow_sglangs_requests(module: Any) -> None:
    def forward(_: object, batch: object = None, *__: object) -> None:
        # Release 1.0 has the first name.
        begin_a_batch(
            getattr(batch, "global_num_token_non_padded_cpu", getattr(batch, "num_token_non_padded_cpu", None))
        )

    before(module.ModelRunner, "forward", forward)
    before(module.ModelRunner, "__init__", warm_up)


def kv_cache_of(module: Module) -> Iterable[Array]:
    context = sys.modules.get("sglang.srt.model_executor.forward_context")
    if context and type(module).__name__ == "RadixAttention":
        return list(context.get_token_to_kv_pool().get_kv_buffer(module.layer_id))
    cache = getattr(module, "kv_cache", None)
    return cache if isinstance(cache, list | tuple) else [cache]
