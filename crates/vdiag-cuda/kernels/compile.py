#!/usr/bin/env python3
"""Compile kernels.cu to kernels.ptx with NVRTC, or check that kernels.ptx is current. It needs no GPU.

    pip install --no-deps --target WHEELS nvidia-cuda-nvrtc-cu12==12.0.140 nvidia-cuda-nvrtc==13.5.79
    compile.py WHEELS [--check]

A driver refuses PTX that is newer than itself, so the old NVRTC writes it. PTX alone hides some errors, so machine
code is built too, for the oldest GPU and for the newest.
"""

import argparse
import ctypes
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
OLDEST_CARD = 70


class Nvrtc:
    def __init__(self, folder: Path, major: int) -> None:
        # NVRTC opens this by its bare name.
        ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))
        self.library = ctypes.CDLL(str(folder / f"libnvrtc.so.{major}"))

    def newest_gpu(self) -> int:
        count = ctypes.c_int()
        self.library.nvrtcGetNumSupportedArchs(ctypes.byref(count))
        targets = (ctypes.c_int * count.value)()
        self.library.nvrtcGetSupportedArchs(targets)
        return max(targets)

    def fetch(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(self.library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(self.library, f"nvrtcGet{what}")(program, content)
        return content.raw.rstrip(b"\0")

    def compile(self, target: str, what: str) -> bytes:
        program, source = ctypes.c_void_p(), (FOLDER / "kernels.cu").read_bytes()
        self.library.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
        # Fused or flushed arithmetic would break the rounding to f16.
        options = [f"--gpu-architecture={target}".encode(), b"--fmad=false", b"--ftz=false"]
        status = self.library.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
        log = self.fetch(program, "ProgramLog").decode()
        output = b"" if status or log.strip() else self.fetch(program, what)
        if not output:
            sys.exit(f"kernels.cu does not compile cleanly for {target}:\n{log}")
        print(f"{target}: {len(output)} bytes of {what}")
        return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheels", type=Path)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if kernels.ptx is stale")
    args = parser.parse_args()

    old, new = Nvrtc(args.wheels / "nvidia/cuda_nvrtc/lib", 12), Nvrtc(args.wheels / "nvidia/cu13/lib", 13)
    old.compile(f"sm_{OLDEST_CARD}", "CUBIN")
    new.compile(f"sm_{new.newest_gpu()}", "CUBIN")
    ptx, shipped = old.compile(f"compute_{OLDEST_CARD}", "PTX"), FOLDER / "kernels.ptx"
    if not args.check:
        shipped.write_bytes(ptx)
    elif shipped.read_bytes() != ptx:
        sys.exit("kernels.ptx is not what kernels.cu compiles to; run this without --check")


if __name__ == "__main__":
    main()
