from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Literal

from ._api import Api, segment
from ._client import Corral
from ._code import OnResult, run_cell
from ._errors import PASSING, CorralError
from ._exec import DEFAULT_OUTPUT_BYTES, INLINE_BYTES, OnText, Sink, exec_in_one_request, exec_streamed
from ._files import Files, GuestPath, inline_files, to_bytes
from ._types import Charge, CodeResult, Cost, CostItem, ExecResult, Json, Network, SandboxInfo, SnapshotInfo, record

# Closing twice is harmless, so it is retried; but briefly, since it is what a failing program does last.
CLOSE_RETRY_S = 5


class Sandbox:
    """An isolated Linux computer. A `with` block closes it, however the block ends."""

    def __init__(self, api: Api, sandbox_id: str, receipt: Charge | None) -> None:
        """Use `create` or `connect`."""
        self.id = segment("sandbox", sandbox_id)
        self.receipt = receipt
        """What creating it cost. None on a handle from `connect`."""
        self._api = api
        self._route = f"/sandboxes/{self.id}"
        self._is_closed = False
        self.files = Files(api, self._route)

    @classmethod
    def create(
        cls,
        *,
        max_cost_cents: float | None = None,
        template: str | None = None,
        image: str | None = None,
        image_secret: str | None = None,
        snapshot: str | None = None,
        files_only: bool | None = None,
        service: str | None = None,
        needs: Sequence[str] | None = None,
        isolation: str | None = None,
        vcpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        gpu: str | None = None,
        billing: Literal["session", "one_off"] | None = None,
        lifetime_ms: int | None = None,
        on_timeout: Literal["kill", "pause"] | None = None,
        auto_sleep_ms: int | None = None,
        retention_ms: int | None = None,
        network: Network | None = None,
        secrets: Sequence[str] | None = None,
        source: Mapping[str, object] | None = None,
        volumes: Sequence[Mapping[str, object]] | None = None,
        env: Mapping[str, str] | None = None,
        files: Mapping[str, str | bytes] | None = None,
        metadata: Mapping[str, str] | None = None,
        intent: str | None = None,
        idempotency_key: str | None = None,
        client: Corral | None = None,
    ) -> Sandbox:
        """A new sandbox, which runs until it is closed or its lifetime ends. `max_cost_cents` caps the session."""
        # Every parameter but these is a field of the request, under the same name.
        body = {name: value for name, value in locals().items() if name not in ("cls", "client", "files")}
        api = (client or Corral())._api
        receipt = api.json("POST", "/sandboxes", {**body, "files": inline_files(files)})
        charge = record(Charge, receipt)
        return cls(api, receipt["data"]["sandbox_id"], charge)

    @classmethod
    def connect(cls, sandbox_id: str, *, client: Corral | None = None) -> Sandbox:
        """A handle on a sandbox that this key made earlier. A `with` block closes this one too."""
        sandbox = cls((client or Corral())._api, sandbox_id, None)
        sandbox.info()
        return sandbox

    def exec(
        self,
        command: str | Sequence[str],
        *,
        timeout_ms: int | None = None,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: str | bytes | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        max_output_bytes: int = DEFAULT_OUTPUT_BYTES,
        max_cost_cents: float | None = None,
        intent: str | None = None,
        idempotency_key: str | None = None,
    ) -> ExecResult:
        """Runs a string with bash, or a list as it is. A command that fails or times out is a result, not an error.

        The callbacks get all output as it comes. An exception in one, or Ctrl-C, ends the command and its children.
        """
        fields: Json = {"command": command, "timeout_ms": timeout_ms, "cwd": cwd, "env": env, "user": user}
        fields |= {"max_cost_cents": max_cost_cents, "intent": intent, "idempotency_key": idempotency_key}
        data = None if stdin is None else to_bytes(stdin)
        if on_stdout or on_stderr or len(data or b"") > INLINE_BYTES:
            sinks = {"stdout": Sink(on_stdout, max_output_bytes), "stderr": Sink(on_stderr, max_output_bytes)}
            return exec_streamed(self._api, self._route, fields, data, sinks)
        return exec_in_one_request(self._api, self._route, {**fields, "max_output_bytes": max_output_bytes}, data)

    def run_code(
        self,
        code: str,
        *,
        language: str | None = None,
        timeout_ms: int | None = None,
        env: Mapping[str, str] | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        on_result: OnResult | None = None,
        max_output_bytes: int | None = None,
        max_cost_cents: float | None = None,
        intent: str | None = None,
        idempotency_key: str | None = None,
    ) -> CodeResult:
        """Runs a cell in a Jupyter kernel, whose variables last. It needs the template `code-interpreter`.

        Code that fails or times out is a result, not an error: see its `error`.
        """
        fields: Json = {"code": code, "language": language, "timeout_ms": timeout_ms, "env": env}
        fields |= {"max_cost_cents": max_cost_cents, "intent": intent, "idempotency_key": idempotency_key}
        fields["max_output_bytes"] = max_output_bytes
        return run_cell(self._api, self._route, fields, {"stdout": on_stdout, "stderr": on_stderr}, on_result)

    def info(self) -> SandboxInfo:
        """Its state, shape and cost so far. Works after it has ended, too."""
        return record(SandboxInfo, self._api.json("GET", self._route))

    def cost(self) -> Cost:
        """Its cost so far, itemised."""
        cost = self._api.json("GET", f"{self._route}/cost")
        return record(Cost, cost, items=[record(CostItem, item) for item in cost["items"]])

    def update(
        self,
        *,
        max_cost_cents: float | None = None,
        lifetime_ms: int | None = None,
        network: Network | None = None,
        auto_sleep_ms: int | None = None,
    ) -> SandboxInfo:
        """Raising the cap resumes a session that was paused for budget. The lifetime counts from now."""
        body: Json = {"max_cost_cents": max_cost_cents, "lifetime_ms": lifetime_ms}
        body |= {"network": network, "auto_sleep_ms": auto_sleep_ms}
        return record(SandboxInfo, self._api.json("PATCH", self._route, body)["data"])

    def pause(self, *, to_disk: bool | None = None, retention_ms: int | None = None) -> SandboxInfo:
        """Keeps its memory, processes and files. Its lifetime stands still, and it pays only for storage."""
        return record(SandboxInfo, self._post("pause", to_disk=to_disk, retention_ms=retention_ms)["data"])

    def stop(self, *, retention_ms: int | None = None) -> SandboxInfo:
        """Like `pause`, but keeps only its files."""
        return record(SandboxInfo, self._post("stop", retention_ms=retention_ms)["data"])

    def resume(
        self, *, lifetime_ms: int | None = None, max_cost_cents: float | None = None, restore: bool | None = None
    ) -> SandboxInfo:
        """Resumes it if it is paused, and starts it if it is stopped.

        With `restore`, one whose node is lost goes back to its last save.
        """
        reply = self._post("resume", lifetime_ms=lifetime_ms, max_cost_cents=max_cost_cents, restore=restore)
        return record(SandboxInfo, reply["data"])

    def update_image(self) -> SandboxInfo:
        """Resets its system to the template's current image. The home is kept, and its processes end."""
        return record(SandboxInfo, self._post("update-image")["data"])

    def snapshot(
        self, name: str | None = None, *, files_only: bool | None = None, retention_ms: int | None = None
    ) -> SnapshotInfo:
        """It goes on as it was."""
        receipt = self._post("snapshot", name=name, files_only=files_only, retention_ms=retention_ms)
        return record(SnapshotInfo, receipt["data"])

    def rollback(self, snapshot: str, *, files_only: bool | None = None) -> SandboxInfo:
        """Replaces its files and memory with those of a snapshot, by id or name."""
        return record(SandboxInfo, self._post("rollback", snapshot=snapshot, files_only=files_only)["data"])

    def fork(
        self,
        count: int = 1,
        *,
        files_only: bool | None = None,
        lifetime_ms: int | None = None,
        max_cost_cents: float | None = None,
    ) -> list[Sandbox]:
        """Copies it, running processes and all, into new sessions, which the caller closes. The cap is for each."""
        receipt = self._post(
            "fork", count=count, files_only=files_only, lifetime_ms=lifetime_ms, max_cost_cents=max_cost_cents
        )
        charge = record(Charge, receipt)
        return [Sandbox(self._api, child["sandbox_id"], charge) for child in receipt["data"]["sandboxes"]]

    def close(self) -> SandboxInfo:
        """Ends it, deletes its files and settles the bill: `cost_cents` is its total. Safe to repeat."""
        deadline = time.monotonic() + CLOSE_RETRY_S
        while True:
            try:
                receipt = self._api.json("DELETE", self._route)
                break
            except CorralError as error:
                if error.code not in PASSING or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)
        self._is_closed = True
        return record(SandboxInfo, receipt["data"])

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._is_closed:
            self.close()

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"

    def _post(self, action: str, **fields: object) -> Json:
        return self._api.json("POST", f"{self._route}/{action}", fields)
