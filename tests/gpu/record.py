#!/usr/bin/env python3
"""Record what cuBLAS gives under CUBLAS_COMPUTE_16F near and past the f16 ceiling, at Qwen2.5-VL-3B's shapes.

It calls cuBLAS as ggml does and uses nothing of vdiag, so what it saves can test vdiag's emulator. It needs numpy and
safetensors.

The file has `out.TOKENSxKxOUTPUTS`, the first rows and columns of each result, and `means.K` and `spreads.K`, from
which `input_rows` makes the inputs again. Its metadata names the GPU and the version of cuBLAS. With
CUBLASLT_LOG_LEVEL=2, cuBLAS logs the algorithms that it chose.
"""

import argparse
import ctypes
from pathlib import Path

import findings
import numpy as np
from safetensors.numpy import save_file

CEILING = 65_504
# The patches of images of 448x448, 756x1008 and 1350x1800.
PATCHES = (1024, 3888, 12_288)
# Each product's k and outputs, and how many patches make one of its rows.
PRODUCTS = {
    "patch": (588, 1280, 1),
    "attn": (1280, 1280, 1),
    "mlp.up": (1280, 3420, 1),
    "mlp.down": (3420, 1280, 1),
    "projector.0": (5120, 5120, 4),
    "projector.1": (5120, 2048, 4),
}
SEGMENTS, COLUMNS = 64, 32
# Where each kind of row aims its largest sum, as a fraction of the ceiling.
AIMS = (0.5, 0.9, 0.97, 0.99, 0.995, 1.0, 1.005, 1.01, 1.03, 1.1, 1.5, 4.0)
WEIGHT_SEED = 1 << 20


def noise(rows: np.ndarray, k: int) -> np.ndarray:
    """Values from -1 to 1 that depend only on their place, so that a test can make any row again."""
    bits = (rows.astype(np.uint64)[:, None] << 32) + np.arange(1, k + 1, dtype=np.uint64)
    for _ in range(2):
        bits = (bits ^ (bits >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return (bits >> 52).astype(np.float32) / 2048 - 1


def weight_rows(count: int, k: int) -> np.ndarray:
    return (1 + noise(WEIGHT_SEED + np.arange(count), k) / 4).astype(np.float16)


def input_rows(means: np.ndarray, spreads: np.ndarray, k: int) -> np.ndarray:
    """Each row has a mean and a spread in each of SEGMENTS stretches of k."""
    segment = np.arange(k) * SEGMENTS // k
    return (means[:, segment] + spreads[:, segment] * noise(np.arange(len(means)), k)).astype(np.float16)


def designed_rows(k: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and spreads of five kinds of sum, each scaled to every aim."""
    at, flat = np.arange(SEGMENTS), np.ones(SEGMENTS)
    kinds = [
        (flat, flat / 2),  # rises to its result
        (np.where(at < 32, -1, 1), flat / 2),  # falls, and comes back to zero
        (np.where(at // 4 % 2, -1, 1), flat / 2),  # rises and falls eight times
        (0 * flat, flat),  # a random walk
        (np.isin(at, (3, 40)), flat / 50),  # a few massive activations among small ones
    ]
    means, spreads = (np.repeat(np.array(part, np.float32), len(AIMS), 0) for part in zip(*kinds, strict=True))
    products = input_rows(means, spreads, k).astype(np.float64)[:, None] * weight_rows(COLUMNS, k)
    peaks = np.median(np.abs(products.cumsum(-1)).max(-1), 1)
    gains = (np.tile(AIMS, len(kinds)) * CEILING / peaks).astype(np.float32)[:, None]
    return means * gains, spreads * gains


def call(library: ctypes.CDLL, function: str, *args: object) -> None:
    if status := getattr(library, function)(*args):
        raise RuntimeError(f"{function} failed with status {status}")


def number(library: ctypes.CDLL, function: str, *args: object) -> int:
    """What `function` writes to its first argument."""
    value = ctypes.c_int()
    call(library, function, ctypes.byref(value), *args)
    return value.value


class Gpu:
    def __init__(self, index: int, cublas: Path) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        call(self.driver, "cuInit", 0)
        self.device, context = number(self.driver, "cuDeviceGet", index), ctypes.c_void_p()
        call(self.driver, "cuDevicePrimaryCtxRetain", ctypes.byref(context), self.device)
        call(self.driver, "cuCtxSetCurrent", context)
        # The loader may not look in cuBLAS's own folder for the cuBLASLt that it needs.
        for helper in cublas.parent.glob(cublas.name.replace("cublas", "cublasLt")):
            ctypes.CDLL(str(helper))
        self.cublas, self.handle = ctypes.CDLL(str(cublas)), ctypes.c_void_p()
        call(self.cublas, "cublasCreate_v2", ctypes.byref(self.handle))
        call(self.cublas, "cublasSetMathMode", self.handle, 3)  # CUBLAS_TF32_TENSOR_OP_MATH

    def description(self) -> dict[str, str]:
        name, version = ctypes.create_string_buffer(256), [ctypes.c_int() for _ in range(3)]
        call(self.driver, "cuDeviceGetName", name, len(name), self.device)
        for index, part in enumerate(version):
            call(self.cublas, "cublasGetProperty", index, ctypes.byref(part))
        major, minor = (number(self.driver, "cuDeviceGetAttribute", attribute, self.device) for attribute in (75, 76))
        cublas = ".".join(str(part.value) for part in version)
        return {"gpu": name.value.decode(), "compute_capability": f"{major}.{minor}", "cublas": cublas}

    def upload(self, values: np.ndarray) -> ctypes.c_void_p:
        address, size = ctypes.c_void_p(), ctypes.c_size_t(values.nbytes)
        call(self.driver, "cuMemAlloc_v2", ctypes.byref(address), size)
        call(self.driver, "cuMemcpyHtoDAsync_v2", address, ctypes.c_void_p(values.ctypes.data), size, None)
        call(self.driver, "cuStreamSynchronize", None)
        return address

    def multiply(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """x times the transposed weights."""
        (n, k), m = x.shape, len(weights)
        out = np.zeros((n, m), np.float16)
        a, b, c = (self.upload(values) for values in (weights, x, out))
        one, zero = (ctypes.byref(ctypes.c_uint16(bits)) for bits in (0x3C00, 0))
        transposed, as_is, f16, compute_16f, tensor_op = 1, 0, 2, 64, 99
        operands = (one, a, f16, k, b, f16, k, zero, c, f16, m)
        call(self.cublas, "cublasGemmEx", self.handle, transposed, as_is, m, n, k, *operands, compute_16f, tensor_op)
        to, size = ctypes.c_void_p(out.ctypes.data), ctypes.c_size_t(out.nbytes)
        call(self.driver, "cuMemcpyDtoHAsync_v2", to, c, size, None)
        call(self.driver, "cuStreamSynchronize", None)
        for address in (a, b, c):
            call(self.driver, "cuMemFree_v2", address)
        return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the safetensors file to write")
    parser.add_argument("--cublas", type=Path, required=True, help="the library, as `vdiag doctor` names it")
    parser.add_argument("--index", type=int, default=0, help="of the GPU")
    parser.add_argument("--patches", type=int, nargs="+", default=PATCHES)
    args = parser.parse_args()

    gpu, tensors, shares_alike = Gpu(args.index, args.cublas), {}, []
    for k, outputs, merged in PRODUCTS.values():
        means, spreads = tensors[f"means.{k}"], tensors[f"spreads.{k}"] = designed_rows(k)
        rows, weights = input_rows(means, spreads, k), weight_rows(outputs, k)
        for tokens in (patches // merged for patches in args.patches):
            shape = f"{tokens}x{k}x{outputs}"
            out = gpu.multiply(np.resize(rows, (tokens, k)), weights)
            kept = tensors[f"out.{shape}"] = out[: len(rows), :COLUMNS].copy()
            # The rows repeat, so this shows whether every tile of the product sums in one order.
            alike = (out.view(np.uint16) == np.resize(out[: len(rows)], out.shape).view(np.uint16)).mean()
            shares_alike.append(alike)
            print(f"{shape:<18}{1 - np.isfinite(kept).mean():7.1%} overflow, {alike:7.1%} of repeated rows alike")
    save_file(tensors, args.out, gpu.description())
    findings.figure("Shapes recorded", f"{len(shares_alike)}, with at least {min(shares_alike):.1%} of repeats alike")


if __name__ == "__main__":
    main()
