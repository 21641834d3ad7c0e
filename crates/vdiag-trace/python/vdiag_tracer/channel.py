"""The connection to vdiag. src/event.rs describes the events."""

import contextlib
import json
import math
import os
import socket
import struct

SOCKET = os.environ["VDIAG_TRACE_SOCKET"]
F32_MAX = 3.4028234e38

# Set once the tracer has stopped for good. The program runs on without it.
has_given_up = False


class Channel:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        # The program may have set a default.
        self.socket.settimeout(None)
        self.socket.connect(SOCKET)
        self.waiting: list[bytes] = []

    def __del__(self) -> None:
        self.socket.close()

    def put(self, event: object, *values: bytes) -> None:
        self.waiting += [json.dumps(event).encode() + b"\n", *values]

    def flush(self) -> None:
        waiting, self.waiting = b"".join(self.waiting), []
        # Without the flag, a program that has restored SIGPIPE would end with vdiag.
        self.socket.sendall(waiting, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self, count: int) -> bytearray:
        self.flush()
        answer = bytearray()
        while len(answer) < count:
            part = self.socket.recv(min(count - len(answer), 1 << 20))
            if not part:
                raise ConnectionError("vdiag has closed the connection")
            answer += part
        return answer


def bits(peak: float) -> int:
    """As an f32, since JSON has no NaN."""
    fitting = min(abs(peak), F32_MAX) if math.isfinite(peak) else abs(peak)
    return int(struct.unpack("I", struct.pack("f", fitting))[0])


def give_up(reason: str) -> None:
    global has_given_up
    has_given_up = True
    with contextlib.suppress(OSError):
        channel = Channel()
        channel.put({"refused": reason[:500]})
        channel.receive(1)
