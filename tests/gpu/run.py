#!/usr/bin/env python3
"""Test vdiag on this machine's GPU. It runs from the archive that tests/gpu/pack makes, and needs no network.

With no stage named, it runs those that are not done yet. After each it writes vdiag-gpu-results.tar.xz anew.
The exit status is 125 while stages are left to run, and then 0 if all have passed and 1 if not.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import findings
from stages import ROOT, SERVER, SOURCE, STAGES, VDIAG, Command, Machine, Stage, build_server

Json = dict[str, Any]

RESULTS, ARCHIVE = ROOT / "results", "vdiag-gpu-results.tar.xz"
SUMMARY = RESULTS / "summary.json"
# In seconds. Stopping a stage and packing the results fit in what is left of nine minutes.
LONGEST_STAGE, FOR_PACKING, WORTH_STARTING = 510, 20, 45
FAILED, UNFINISHED = 1, 125


@contextlib.contextmanager
def running(command: Command, output: TextIO | int, env: dict[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Ends the command and all that it started. vdiag stops its own servers on SIGTERM."""
    words = [str(word) for word in command]
    options: Json = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    process = subprocess.Popen(words, stdout=output, env=env, process_group=0, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
            for _ in range(50):
                process.poll()
                os.killpg(process.pid, 0)
                time.sleep(0.1)
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def environment(**more: str) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(SOURCE / "gguf-py"), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"} | more


def run_command(command: Command, deadline: float, folder: Path) -> str:
    """Gives `passed`, `failed` or `out of time`."""
    env = environment(**{findings.VARIABLE: str(folder / "findings.jsonl")})
    with (folder / "log.txt").open("a", buffering=1) as log:

        def relay(lines: TextIO) -> None:
            for line in lines:
                log.write(line)
                print(line, end="", flush=True)

        try:
            with running(command, subprocess.PIPE, env) as process:
                relaying = threading.Thread(target=relay, args=[process.stdout], daemon=True)
                relaying.start()
                state = "failed" if process.wait(deadline - time.monotonic()) else "passed"
        except subprocess.TimeoutExpired:
            state = "out of time"
        except OSError as error:
            print(error, file=log)
            print(error)
            return "failed"
        relaying.join(2)
    return state


def run_stage(stage: Stage, machine: Machine, seconds: float) -> Json:
    folder, started, state = RESULTS / stage.name, time.monotonic(), "passed"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "findings.jsonl").touch()
    for command in stage.commands(machine, folder):
        ended = run_command(command, started + seconds, folder)
        if ended != "passed":
            state = ended
        if ended == "out of time":
            break
    found = [json.loads(line) for line in (folder / "findings.jsonl").read_text().splitlines()]
    # A build goes on where it stopped, and a stage that got less than its time may still pass.
    is_done = state != "out of time" or (seconds >= LONGEST_STAGE and stage.name != "build")
    return {"state": state, "done": is_done, "seconds": round(time.monotonic() - started), "findings": found}


def save(summary: Json, out: Path) -> None:
    SUMMARY.write_text(json.dumps(summary, indent=1))
    partial = out / f".{ARCHIVE}"
    with tarfile.open(partial, "w:xz", preset=2) as archive:
        archive.add(RESULTS, "results", filter=lambda member: None if member.name.endswith(".gguf") else member)
    partial.replace(out / ARCHIVE)


def look_at_the_gpu() -> Json | None:
    try:
        ran = subprocess.run([VDIAG, "doctor", "--json", "--device", "cuda"], capture_output=True, timeout=120)
        return json.loads(ran.stdout)["cards"][0]["gpu"]
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        print(f"vdiag doctor gave no result: {error}")
        return None


def run_stages(stages: list[Stage], summary: Json, end: float, out: Path) -> None:
    machine = Machine(summary["gpu"], summary["rehearsal"])
    with contextlib.ExitStack() as in_the_background:
        # The build takes longest, so it begins beside the stages before it.
        if "build" in [stage.name for stage in stages[1:]]:
            log = in_the_background.enter_context((RESULTS / "early-build.txt").open("w"))
            early = in_the_background.enter_context(running(["nice", *build_server(machine)], log, environment()))
        else:
            early = None
        for stage in stages:
            seconds = min(LONGEST_STAGE, end - time.monotonic() - FOR_PACKING)
            if seconds < WORTH_STARTING:
                return
            print(f"\n== {stage.name}: {stage.about}", flush=True)
            if stage.needs_the_server and summary["stages"].get("build", {}).get("state") != "passed":
                print(f"It is left for later, since {SERVER.name} is not built.")
                continue
            waited = 0.0
            if stage.name == "build" and early:
                # Stopping it would lose the files that are being compiled, some of which take minutes.
                waited = wait_for_the_build(early, seconds - 10)
                in_the_background.close()
            result = summary["stages"][stage.name] = run_stage(stage, machine, seconds - waited)
            result["seconds"] += round(waited)
            print(f"== {stage.name}: {result['state']} after {result['seconds']} s", flush=True)
            save(summary, out)


def wait_for_the_build(build: subprocess.Popen[str], seconds: float) -> float:
    """Gives the time that it waited."""
    started = time.monotonic()
    while build.poll() is None and (left := started + seconds - time.monotonic()) > 0:
        print("".join((RESULTS / "early-build.txt").read_text(errors="replace").splitlines()[-1:]), flush=True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            build.wait(min(20, left))
    return time.monotonic() - started


def main() -> int:
    names = [stage.name for stage in STAGES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(names))
    parser.add_argument("--out", type=Path, default=Path("."), help="the folder for the archive of results")
    parser.add_argument("--minutes", type=float, default=math.inf, help="end within so many, and leave the rest")
    parser.add_argument("--rehearsal", action="store_true", help="for tests/gpu/rehearse")
    args = parser.parse_args()
    end = time.monotonic() + 60 * args.minutes
    if unknown := [name for name in args.stages if name not in names]:
        parser.error(f"there is no stage {unknown[0]}; there are {', '.join(names)}")
    if not VDIAG.is_file():
        parser.error("this is not an unpacked archive; tests/gpu/pack makes one")
    # So that the servers are stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(UNFINISHED))

    for folder in (RESULTS, args.out):
        folder.mkdir(parents=True, exist_ok=True)
    summary = json.loads(SUMMARY.read_text()) if SUMMARY.exists() else {"stages": {}}
    summary |= {"commit": (ROOT / "commit").read_text().strip(), "gpu": look_at_the_gpu()}
    summary["rehearsal"] = args.rehearsal or summary.get("rehearsal", False)
    save(summary, args.out)

    def left() -> list[str]:
        ended = {name: stage["state"] for name, stage in summary["stages"].items() if stage["done"]}
        possible = [stage for stage in STAGES if not (stage.needs_the_server and ended.get("build") == "failed")]
        return [stage.name for stage in possible if stage.name not in ended]

    run_stages([stage for stage in STAGES if stage.name in (args.stages or left())], summary, end, args.out)
    print()
    for name in names:
        print(f"{name:<12}{summary['stages'].get(name, {}).get('state', 'not run')}")
    print(f"The results are in {args.out / ARCHIVE}.{' Run this again for the rest.' if left() else ''}")
    if left():
        return UNFINISHED
    return 0 if all(stage["state"] == "passed" for stage in summary["stages"].values()) else FAILED


if __name__ == "__main__":
    sys.exit(main())
