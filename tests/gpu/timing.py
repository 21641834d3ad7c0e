#!/usr/bin/env python3
"""Time vdiag at Qwen2.5-VL-3B's shapes, with random weights. An aim that is missed is shown, and is no failure."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import findings

ROOT = Path(__file__).resolve().parents[2]


def run(*words: object) -> str:
    return subprocess.run([str(word) for word in words], stdout=subprocess.PIPE, text=True, check=True).stdout


def lanes(args: argparse.Namespace, folder: Path) -> None:
    run(sys.executable, ROOT / "tests/oracle/qwen_3b.py", folder / "3b", "--depth", args.blocks)
    options = ["--warm", "--all-types", "--lanes-only", "--rounds", 1, "--json", "--device", args.device]
    bench = [ROOT / "benches/against_transformers.py", folder / "3b", folder / "checks.png", "--vdiag", args.vdiag]
    figures = json.loads(run(sys.executable, *bench, *options))
    print(json.dumps(figures, indent=2))
    seconds, ratio = figures["three lanes, s"], figures["three lanes / its three types"]
    findings.figure(f"Three lanes of {args.blocks} blocks at {args.size}", f"{seconds:.2f} s (aim: under 2 on an H100)")
    findings.figure("Over transformers in three types", f"{ratio:.2f} (aim: at most 1)")


def tracing(args: argparse.Namespace, folder: Path) -> None:
    run(sys.executable, ROOT / "tests/gpu/planted.py", folder, "--blocks", args.blocks)
    server = [args.server, "-m", folder / "text.gguf", "--mmproj", folder / "tower.gguf", "-np", 1, "-fa"]
    for flash in ("on", "off"):
        options = ["--sequence", "once", "--json", "-o", args.out / f"flash-attention-{flash}"]
        cell = json.loads(run(args.vdiag, "trace", folder / "checks.png", *options, "--", *server, flash))["cells"][0]
        step, untraced = cell["steps"][0], cell["tracing"]["untraced"]["seconds"]
        cost = f"{step['reply']['seconds']:.1f} s against {untraced:.1f} s, {step['trace']['bytes_read'] / 1e9:.1f} GB"
        findings.figure(f"A traced request with -fa {flash}", cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=("lanes", "tracing"))
    parser.add_argument("vdiag", type=Path, help="the binary")
    parser.add_argument("--server", type=Path, help="llama-server, for tracing")
    parser.add_argument("--out", type=Path, help="a folder for the traces")
    parser.add_argument("--device", default="cuda", help="for the lanes")
    parser.add_argument("--blocks", type=int, default=32)
    parser.add_argument("--size", default="1350x1800")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(args.vdiag, "pattern", "checker", "--cell", 56, "--size", args.size, "-o", folder / "checks.png")
        (lanes if args.subject == "lanes" else tracing)(args, folder)


if __name__ == "__main__":
    main()
