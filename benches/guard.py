#!/usr/bin/env python3
"""Print what `vdiag guard` adds to a request and to a stream, beside a direct connection to the same server.

Usage: guard.py VDIAG SERVER with release builds of vdiag and of the tests' scripted server, which takes no time to
think: `cargo build --release --bins --example scripted_server`.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

ROUTES = ("/api/chat", "/v1/chat/completions")
# 200 tokens a second, which is a small model on a quick GPU.
MICROSECONDS_A_TOKEN = 5000


@contextmanager
def listening(command: list[str], folder: str) -> Iterator[str]:
    """Yields the first address that the program prints."""
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        line = process.stdout.readline() if process.stdout else ""
        yield (re.findall(r"127\.0\.0\.1:\d+", line) or sys.exit(f"{command[0]} did not start: {line}"))[0]
    finally:
        process.terminate()
        process.wait()


def milliseconds(address: str, route: str, body: bytes) -> float:
    start, connection = time.perf_counter(), HTTPConnection(address)
    connection.request("POST", route, body)
    response = connection.getresponse()
    if b"stamp" not in response.read():
        sys.exit(f"{address}{route} answered {response.status}, without the whole reply")
    connection.close()
    return 1000 * (time.perf_counter() - start)


def compare(addresses: tuple[str, str], route: str, image_bytes: int, is_streamed: bool) -> None:
    message = {"role": "user", "content": "a", "images": ["A" * image_bytes]}
    body = json.dumps({"model": "m", "messages": [message], "stream": is_streamed}).encode()
    rounds = [[milliseconds(address, route, body) for address in addresses] for _ in range(50 if is_streamed else 500)]
    direct, guarded = map(median, zip(*rounds, strict=True))
    kind = f"{route}, {'streamed' if is_streamed else 'whole'}, {image_bytes // 1000} kB"
    print(f"{kind:<42}direct {direct:7.2f} ms, guarded {guarded - direct:+.2f} ms, ratio {guarded / direct:.3f}")


def main() -> None:
    vdiag, server = (str(Path(program).resolve()) for program in sys.argv[1:3])
    settings = ["port=0", "busy=true", "unlogged=true", f"gap={MICROSECONDS_A_TOKEN}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        listening([server, *settings], folder) as direct,
        listening([vdiag, "guard", "--url", direct, "--listen", "0"], folder) as guarded,
    ):
        for route in ROUTES:
            for image_bytes, is_streamed in [(0, False), (300_000, False), (3_000_000, False), (300_000, True)]:
                compare((direct, guarded), route, image_bytes, is_streamed)


if __name__ == "__main__":
    main()
