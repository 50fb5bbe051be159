"""What the server reports, under the API's own names. Times are ISO 8601 strings in UTC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from ._errors import CorralError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Json = dict[str, Any]
Network = Literal["none", "public"] | Mapping[str, Sequence[str]]
Record = TypeVar("Record", bound="DataclassInstance")


def record(kind: type[Record], reply: Mapping[str, Any], **parsed: object) -> Record:
    """Leaves out the fields that a newer server has added."""
    values = {**reply, **parsed}
    try:
        return kind(**{each.name: values[each.name] for each in fields(kind) if each.name in values})
    except TypeError as error:
        message = f"The reply lacks a field ({error}). Check the URL, and that the server is as new as this client."
        raise CorralError("connection_failed", message) from error


@dataclass(frozen=True)
class Charge:
    """What a call cost, and its entry in the history."""

    charged_cents: float
    transaction_id: str


@dataclass(frozen=True)
class Receipt(Charge):
    data: Json


@dataclass(frozen=True)
class Quote:
    price_cents: float
    minimum_cents: float
    """The least `max_cost_cents` that is accepted."""
    terms: str


@dataclass(frozen=True)
class SandboxInfo:
    sandbox_id: str
    service: str
    billing: str
    state: str
    state_reason: str | None
    """Why it is paused or has ended, such as `budget` or `expired`."""
    template: str
    isolation: str
    vcpus: int
    memory_mib: int
    disk_mib: int
    network: Network
    metadata: dict[str, str]
    created_at: str
    expires_at: str
    ended_at: str | None
    max_cost_cents: float | None
    cost_cents: float
    """Its total so far."""
    isolation_note: str | None = None
    """What to know of its isolation on this server, such as that it shares the host's kernel."""
    node: str | None = None
    """In a cluster, the node that has it."""
    saved_at: str | None = None
    """In a cluster, its last save in the bucket, to which a restore goes back."""
    memory: str | None = None
    """`resident`, `on_disk` or `none`. Only memory that is on the disk survives a reboot."""
    save_failure: str | None = None
    """Why it is paused and still resident, if saving it has failed."""
    crashes: int = 0
    """How often it died and lost its processes and `/tmp`. Its files are kept."""
    last_crash: str | None = None


@dataclass(frozen=True)
class SnapshotInfo:
    snapshot_id: str
    name: str | None
    sandbox_id: str
    has_memory: bool
    size_bytes: int
    created_at: str
    expires_at: str
    cost_cents: float


@dataclass(frozen=True)
class Refusal:
    """A connection or a lookup that the gate refused."""

    host: str
    port: int | None
    rule: str
    message: str | None


@dataclass(frozen=True)
class ExecResult(Charge):
    stdout_bytes: bytes
    stderr_bytes: bytes
    exit_code: int
    """As a shell gives it: 128 + N after signal N, 124 after a timeout, 127 if not found."""
    signal: str | None
    timed_out: bool
    reason: str | None
    """Set when a limit, such as `out_of_memory`, cut it short."""
    message: str | None
    truncated: bool
    duration_ms: int
    refused: list[Refusal]

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


@dataclass(frozen=True)
class RichResult:
    """One value, in each format that it has."""

    is_main: bool
    """It is the cell's last value, and not something that the cell displayed."""
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    latex: str | None = None
    svg: str | None = None
    javascript: str | None = None
    png: bytes | None = field(default=None, repr=False)
    jpeg: bytes | None = field(default=None, repr=False)
    pdf: bytes | None = field(default=None, repr=False)
    json: Any = None
    data: Json | None = None
    """A table: each column's values, by its name."""
    chart: Json | None = None
    extra: Json | None = None


@dataclass(frozen=True)
class CodeError:
    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class CodeResult(Charge):
    text: str | None
    """The last value, as text."""
    stdout: str
    stderr: str
    results: list[RichResult]
    error: CodeError | None
    """Set whenever the code did not run to its end."""
    timed_out: bool
    reason: str | None
    state_lost: bool
    message: str | None
    truncated: bool
    context_id: str
    duration_ms: int
    refused: list[Refusal]


@dataclass(frozen=True)
class FileEntry:
    name: str
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size_bytes: int
    mode: int
    uid: int
    gid: int
    modified_at: str
    link_target: str | None = None


@dataclass(frozen=True)
class CostItem:
    item: str
    quantity: float
    unit: str
    cents: float


@dataclass(frozen=True)
class Cost:
    items: list[CostItem]
    total_cents: float


@dataclass(frozen=True)
class Account:
    key_name: str
    spent_cents: float
    held_cents: float
    remaining_cents: float | None
    """What can still be held under the tightest limit. None with no limit."""
    monthly_limit_cents: float | None
    daily_limit_cents: float | None
    policy: Json


@dataclass(frozen=True)
class HistoryEntry(Charge):
    created_at: str
    service: str
    action: str
    sandbox_id: str | None
    intent: str | None
    detail: str | None
    outcome: str
    error: str | None
    message: str | None
    price_cents: float | None
    payment_reference: str | None
