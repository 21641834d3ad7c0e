#!/usr/bin/env python3
"""Scan images with and without screening in bf16, and count the verdicts that change. There must be none.

Usage: screening.py VDIAG MODEL... [OPTION]... The options go to vdiag. Each model is scanned as it is, and with one
product's weights scaled so that the median image comes to each of SHARES of the ceiling.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

CEILING = 65_504
# Just inside what bf16 may clear, the margin, and the ceiling.
SHARES = (0.5, 0.75, 1.0)
PATTERNS = ("checker", "stripes", "rings", "noise", "page")


def run(command: list[str], bf16: str) -> str:
    ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"VDIAG_BF16": bf16})
    if ran.returncode not in (0, 1):
        sys.exit(f"this failed: {' '.join(command)}\n{ran.stderr}")
    return ran.stdout


def draw(vdiag: str, folder: Path, count: int, side: int, dice: random.Random) -> list[str]:
    images = [str(folder / f"{index}.png") for index in range(count)]
    for index, image in enumerate(images):
        size = f"{dice.randint(side // 2, side)}x{dice.randint(side // 2, side)}"
        pattern = [PATTERNS[index % len(PATTERNS)], "--cell", str(dice.randint(4, side // 4)), "--size", size]
        subprocess.run([vdiag, "pattern", *pattern, "-o", image], check=True, stdout=subprocess.DEVNULL)
    return images


def peaks(image: dict[str, Any], lane: str) -> dict[tuple[str, str], float]:
    gemms = image["lanes"][lane]["gemms"]
    return {(gemm["name"], side): gemm[side] for gemm in gemms for side in ("input_max", "output_max")}


def scan(command: list[str], bf16: str) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        run([*command, "--out", out], bf16)
        rows = map(json.loads, Path(out, "images.jsonl").read_text().splitlines())
        return {row["path"]: row for row in rows if "path" in row}


def compare(command: list[str], bf16: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    screened = scan(command, bf16)
    for path, expected in scan(command, "off").items():
        got = screened[path]
        counts[expected["verdict"] or "no verdict"] += 1
        # Only an image that bf16 has cleared has another peak.
        counts["cleared in bf16"] += got["share"] != expected["share"]
        counts["changed"] += got["verdict"] != expected["verdict"]
    return counts


def one_model(args: argparse.Namespace, own: list[str], dice: random.Random) -> tuple[Counter[str], list[float]]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
        images = draw(args.vdiag, Path(folder), args.images, args.side, dice)
        both_lanes = [args.vdiag, "activations", *images, *own, "--compute", "bf16,f32", "--json", "--out", out]
        measured = json.loads(run(both_lanes, args.bf16))["images"]
        in_f32 = [peaks(image, "f32") for image in measured]
        ratios = [
            peak / truth[place]
            for image, truth in zip(measured, in_f32, strict=True)
            for place, peak in peaks(image, "bf16").items()
            if truth[place] > 0
        ]
        with_weights = [gemm["name"] for gemm in measured[0]["lanes"]["f32"]["gemms"] if gemm["stored"]]
        plants: list[list[str]] = [[]]
        for share in SHARES:
            gemm = dice.choice(with_weights)
            factor = share * CEILING / median(image[gemm, "output_max"] for image in in_f32)
            plants.append(["--scale", f"{gemm}={factor}"])
        counts: Counter[str] = Counter()
        for plant in plants:
            counts.update(compare([args.vdiag, "scan", folder, *own, *plant], args.bf16))
    return counts, ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdiag")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--images", type=int, default=100, help="for each model")
    parser.add_argument("--side", type=int, default=168, help="the longest side of an image")
    parser.add_argument("--bf16", default="native", help="`portable` on a CPU without the instructions")
    args, options = parser.parse_known_args()

    total: Counter[str] = Counter()
    for model in args.models:
        counts, ratios = one_model(args, ["--model", model, *options], random.Random(Path(model).name))
        print(f"{model}: {dict(counts)}; bf16's peaks are {min(ratios):.3f} to {max(ratios):.3f} of f32's", flush=True)
        total.update(counts)
    print(f"in all: {dict(total)}")
    if not total["cleared in bf16"]:
        sys.exit("nothing was screened in bf16; add --bf16 portable")
    sys.exit(1 if total["changed"] else 0)


if __name__ == "__main__":
    main()
