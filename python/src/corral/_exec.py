"""Running a command: in one request, or as a process whose output is followed."""

import codecs
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from threading import Thread

from ._api import Api, Fields
from ._errors import PASSING, CorralError
from ._types import ExecResult, Json, Refusal, record

OnText = Callable[[str], object]

DEFAULT_OUTPUT_BYTES = 2**20
MAX_OUTPUT_BYTES = 16 * 2**20
# What surely fits in one JSON request.
INLINE_BYTES = 8 * 2**20
RECONNECT_S = 60
SHOWN_REFUSALS = 10


def exec_in_one_request(api: Api, route: str, fields: Fields, stdin: bytes | None) -> ExecResult:
    """The server kills the command if the connection goes."""
    body = {**fields, "encoding": "base64", "stdin": None if stdin is None else b64encode(stdin).decode()}
    receipt = api.json("POST", f"{route}/exec", body)
    data = receipt["data"]
    return record(
        ExecResult,
        data | receipt,
        stdout_bytes=b64decode(data["stdout"]),
        stderr_bytes=b64decode(data["stderr"]),
        refused=[record(Refusal, refusal) for refusal in data["refused"]],
    )


class Sink:
    """One output stream: hands all of it to the callback, and keeps its start for the result."""

    def __init__(self, callback: OnText | None, max_bytes: int) -> None:
        if not (isinstance(max_bytes, int) and 0 <= max_bytes <= MAX_OUTPUT_BYTES):
            message = f"max_output_bytes must be a whole number from 0 to {MAX_OUTPUT_BYTES}."
            raise CorralError("invalid_request", message)
        self.kept = bytearray()
        self.offset = 0
        self._max_bytes = max_bytes
        self._callback = callback
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def take(self, data: bytes, *, last: bool = False) -> None:
        self.offset += len(data)
        self.kept += data[: self._max_bytes - len(self.kept)]
        if self._callback and (text := self._decoder.decode(data, last)):
            self._callback(text)


def _follow(api: Api, process: str, sinks: dict[str, Sink]) -> Generator[Json, None, None]:
    """After a dropped connection or a server's restart, goes on at the same byte."""
    heard_at = time.monotonic()
    while True:
        offsets = {f"{name}_offset": sink.offset for name, sink in sinks.items()}
        try:
            with closing(api.events("GET", f"{process}/output", query=offsets)) as events:
                for event in events:
                    yield event
                    heard_at = time.monotonic()
            raise CorralError("connection_failed", "The output ended before the command did. Check the server.")
        except CorralError as error:
            if error.code not in PASSING or time.monotonic() - heard_at > RECONNECT_S:
                raise
        time.sleep(0.2)


def _kill(api: Api, process: str) -> None:
    with suppress(CorralError):
        api.json("POST", f"{process}/signal", {"signal": "SIGKILL", "tree": True})


def _feed(api: Api, process: str, stdin: bytes, failures: list[CorralError]) -> None:
    try:
        api.json("POST", f"{process}/stdin", query={"close": True}, content=stdin)
    except CorralError as error:
        # A command that stops reading is no error, as in a pipeline. Nor is one whose sandbox went: its exit says so.
        if error.code not in ("stdin_closed", "process_not_found", "sandbox_ended", "sandbox_crashed"):
            failures.append(error)
            _kill(api, process)


def exec_streamed(api: Api, route: str, fields: Fields, stdin: bytes | None, sinks: dict[str, Sink]) -> ExecResult:
    started_at = time.monotonic()
    receipt = api.json("POST", f"{route}/processes", {**fields, "stdin": stdin is not None})
    process = f"{route}/processes/{receipt['data']['process_id']}"
    failures: list[CorralError] = []
    try:
        if stdin is not None:
            # A command may wait for its output to be read before it reads on.
            Thread(target=_feed, args=(api, process, stdin, failures), daemon=True).start()
        with closing(_follow(api, process, sinks)) as events:
            while (event := next(events))["type"] != "exit":
                if event["type"] in sinks:
                    sinks[event["type"]].take(b64decode(event["data"]))
                elif event["type"] == "gap":
                    sinks[event["stream"]].offset = event["offset"] + event["size_bytes"]
    except BaseException:
        _kill(api, process)
        raise
    if failures:
        raise failures[0]
    duration_ms = round((time.monotonic() - started_at) * 1000)
    for sink in sinks.values():
        sink.take(b"", last=True)
    query = {"verdict": "refused", "since": receipt["data"]["started_at"]}
    refusals = (record(Refusal, each) for each in api.json("GET", f"{route}/connections", query=query)["connections"])
    return record(
        ExecResult,
        event | receipt,
        stdout_bytes=bytes(sinks["stdout"].kept),
        stderr_bytes=bytes(sinks["stderr"].kept),
        truncated=any(sink.offset > len(sink.kept) for sink in sinks.values()),
        duration_ms=duration_ms,
        refused=list(dict.fromkeys(refusals))[:SHOWN_REFUSALS],
    )
