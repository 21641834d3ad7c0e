"""The connection to vdiag. src/event.rs describes the events."""

import contextlib
import errno
import io
import json
import math
import os
import socket
import struct
import sys
import time

SOCKET = os.environ["VDIAG_TRACE_SOCKET"]
F32_MAX = 3.4028234e38

# Set once the tracer has stopped for good. The program runs on without it.
has_given_up = False


class Pipe:
    """A named pipe of Windows, with what is used here of a socket."""

    def __init__(self) -> None:
        # It is busy between one client and the next.
        for tries_left in reversed(range(500)):
            try:
                self.file = io.FileIO(SOCKET, "r+")
                return
            except OSError as error:
                if error.errno != errno.EINVAL or not tries_left:
                    raise
                time.sleep(0.01)

    def sendall(self, data: bytes, _flags: int) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.file.write(rest) :]

    def recv(self, count: int) -> bytes:
        return self.file.read(count)

    def close(self) -> None:
        self.file.close()


def connect() -> Pipe | socket.socket:
    if sys.platform == "win32":
        return Pipe()
    connection = socket.socket(socket.AF_UNIX)
    # The program may have set a default.
    connection.settimeout(None)
    connection.connect(SOCKET)
    return connection


class Channel:
    def __init__(self) -> None:
        self.socket = connect()
        self.waiting: list[bytes] = []

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):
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
