#!/usr/bin/env python3
"""Build llama-server with CUDA, as quickly as can be. A build that was stopped goes on where it was.

It needs CMake, Ninja, a C++ compiler and nvcc, and no network.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Backends that are loaded at run time give both of the tracer's ways in, as the official builds do.
FOR_ANY_BUILD = """
    CMAKE_BUILD_TYPE=Release BUILD_SHARED_LIBS=ON GGML_BACKEND_DL=ON GGML_NATIVE=OFF GGML_CCACHE=OFF
    LLAMA_ALL_WARNINGS=OFF LLAMA_USE_PREBUILT_UI=OFF LLAMA_OPENSSL=OFF
    LLAMA_BUILD_TESTS=OFF LLAMA_BUILD_EXAMPLES=OFF LLAMA_BUILD_APP=OFF
""".split()
FOR_CUDA = """
    GGML_CUDA=ON GGML_CUDA_FA_QUANTS=f16-f16 GGML_CUDA_NCCL=OFF GGML_CUDA_NO_VMM=ON GGML_CUDA_COMPRESSION_MODE=none
""".split()
# Only the kernels need to be optimised.
OPTIMISED = "add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-O2>)\n"
# ggml includes this header, which a toolkit may lack. It looks the functions up at run time.
NVML = """enum nvmlReturn_t : int { NVML_SUCCESS = 0 };
enum nvmlBrandType_t : int { NVML_BRAND_UNKNOWN, NVML_BRAND_QUADRO, NVML_BRAND_QUADRO_RTX = 12, NVML_BRAND_NVIDIA_RTX };
typedef struct nvmlDevice_st *nvmlDevice_t;
nvmlReturn_t nvmlInit_v2(), nvmlShutdown();
nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *, nvmlDevice_t *);
nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t, nvmlBrandType_t *);
"""


def cublas_of_a_wheel(links: Path) -> list[str]:
    """A machine with PyTorch may have cuBLAS only in a wheel, which lacks the names that a linker looks for."""
    package = importlib.util.find_spec("nvidia")
    roots = [Path(folder) for folder in (package and package.submodule_search_locations) or []]
    wheel = next((header.parents[1] for root in roots for header in root.glob("*/include/cublas_v2.h")), None)
    if not wheel:
        sys.exit("cuBLAS's header is neither beside nvcc nor in a wheel")
    # The wheel has other headers too, which must not hide the toolkit's.
    for file in [*wheel.glob("include/cublas*.h"), *wheel.glob("lib/libcublas*.so.*")]:
        (links / file.name).symlink_to(file)
    return [f"CUDA_{name}_LIBRARY={min(links.glob(f'lib{name}.so.*'))}" for name in ("cublas", "cublasLt")]


def cuda_settings(capability: str, build: Path) -> list[str]:
    nvcc = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin") or sys.exit("there is no nvcc")
    toolkit = Path(nvcc).resolve().parents[1]
    missing = build / "missing-from-the-toolkit"
    shutil.rmtree(missing, ignore_errors=True)
    missing.mkdir()

    def has(header: str) -> bool:
        return any([*toolkit.glob(f"include/{header}"), *toolkit.glob(f"targets/*/include/{header}")])

    if not has("nvml.h"):
        (missing / "nvml.h").write_text(NVML)
    own = [f"CMAKE_CUDA_COMPILER={nvcc}", f"CMAKE_CUDA_ARCHITECTURES={capability.replace('.', '')}-real"]
    return [
        *FOR_CUDA,
        *own,
        f"CMAKE_CUDA_FLAGS=-I{missing}",
        *([] if has("cublas_v2.h") else cublas_of_a_wheel(missing)),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="of llama.cpp")
    parser.add_argument("build", type=Path, help="a folder; the server will be bin/llama-server there")
    parser.add_argument("--capability", help="the GPU's compute capability, such as 9.0; without it, for the CPU alone")
    parser.add_argument("--only", nargs="+", metavar="TARGET", help="Ninja's targets, in place of the server")
    args = parser.parse_args()
    build = args.build.resolve()

    if not (build / "build.ninja").exists():
        build.mkdir(parents=True, exist_ok=True)
        (build / "optimised.cmake").write_text(OPTIMISED)
        settings = [*FOR_ANY_BUILD, "CMAKE_CXX_FLAGS_RELEASE=-O0 -DNDEBUG"]
        settings.append(f"CMAKE_PROJECT_ggml_INCLUDE={build / 'optimised.cmake'}")
        if args.capability:
            settings += cuda_settings(args.capability, build)
        configure = ["cmake", "-S", args.source, "-B", build, "-G", "Ninja", *(f"-D{one}" for one in settings)]
        if status := subprocess.run(configure).returncode:
            return status
    backends = ["ggml-cpu", *(["ggml-cuda"] if args.capability else [])]
    return subprocess.run(["ninja", "-C", build, *(args.only or [*backends, "llama-server"])]).returncode


if __name__ == "__main__":
    sys.exit(main())
