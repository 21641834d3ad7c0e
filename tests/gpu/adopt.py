#!/usr/bin/env python3
"""Make the results of a real GPU part of the project: fixtures in tests/fixtures/gpu, and the table of testing.md."""

import argparse
import json
import re
import sys
import tarfile
from pathlib import Path
from typing import Any

from stages import ROOT, STAGES

Json = dict[str, Any]

KEPT = ("summary.json", "cublas/sums.safetensors")
TABLE = re.compile(r"(?<=<!-- tests/gpu/adopt.py writes from here -->\n).*(?=<!-- to here -->)", re.DOTALL)


def cell(stage: Json | None) -> str:
    if not stage:
        return "not run"
    checks = [finding for finding in stage["findings"] if "check" in finding]
    count = f": {sum(not check['problems'] for check in checks)} of {len(checks)} checks pass" if checks else ""
    figures = [f"{finding['figure']}: {finding['value']}" for finding in stage["findings"] if "figure" in finding]
    return "<br>".join([stage["state"] + count, *figures]).replace("|", r"\|")


def table(summaries: list[Json]) -> str:
    rows = [["Stage", *(f"{one['gpu']['name']}, cuBLAS {one['gpu']['cublas']}" for one in summaries)]]
    rows.append(["---"] * len(rows[0]))
    rows += [[f"`{stage.name}`", *(cell(one["stages"].get(stage.name)) for one in summaries)] for stage in STAGES]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="vdiag-gpu-results.tar.xz")
    parser.add_argument("--dry-run", action="store_true", help="print its table, and write nothing")
    args = parser.parse_args()
    with tarfile.open(args.results) as archive:
        held = [name for name in KEPT if f"results/{name}" in archive.getnames()]
        files = {Path(name).name: archive.extractfile(f"results/{name}").read() for name in held}
    summary = json.loads(files["summary.json"])
    if not summary["gpu"]:
        sys.exit("vdiag could not open the GPU in this run; its results/cublas/log.txt says why")
    if args.dry_run:
        print(table([summary]), end="")
        return
    if summary["rehearsal"]:
        sys.exit("these are the results of a rehearsal on mocks, which say nothing about a GPU")

    fixtures = ROOT / "tests/fixtures/gpu"
    folder = fixtures / "-".join(re.findall(r"[a-z0-9]+", summary["gpu"]["name"].lower()))
    folder.mkdir(parents=True, exist_ok=True)
    # It is a path of that machine.
    del summary["gpu"]["cublas_path"]
    files["summary.json"] = json.dumps(summary, indent=1).encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    summaries = [json.loads(path.read_text()) for path in sorted(fixtures.glob("*/summary.json"))]
    manual = ROOT / "docs/development/testing.md"
    manual.write_text(TABLE.sub(lambda _: table(summaries), manual.read_text()))
    print(f"Wrote {folder} and the table of {manual}. Rewrite what the manual says has never run on a GPU.")


if __name__ == "__main__":
    main()
