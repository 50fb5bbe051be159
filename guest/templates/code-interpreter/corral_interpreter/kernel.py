"""One Jupyter kernel's process, and the messages to and from it."""

import asyncio
import codecs
import contextlib
import json
import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from jupyter_client.connect import write_connection_file

from .protocol import Json, Variables
from .session import LeanSession

ASK_AGAIN_S = 5
START_S = 60
GREETING_S = 0.1
REPLY_S = 1
LAST_WORDS_CHARACTERS = 1000
# As large as a pipe can be. It is shared, since mapping one for each read is dear under gVisor.
_BUFFER = bytearray(1 << 20)

# Takes a message's type and its content.
Listener = Callable[[str, Json], None]


def ignore(_kind: str, _content: Json) -> None:
    pass


@dataclass
class Program:
    argv: list[str]
    env: Variables = field(default_factory=dict)
    # Unix sockets are much quicker under gVisor, but not every kernel has them.
    transport: str = "tcp"
    interrupt_mode: str = "signal"


class KernelDiedError(Exception):
    """Says how, as the end of a sentence that starts with "The kernel"."""


@dataclass
class _Exchange:
    id: str
    listener: Listener
    done: asyncio.Future[None]
    has_reply: bool = False
    is_idle: bool = False


class Kernel:
    """What it and its children write to their own stdout and stderr is heard as messages of the type `pipe`."""

    def __init__(self) -> None:
        self.death: str | None = None
        self.folder = Path(tempfile.mkdtemp(prefix=".kernel-", dir="/tmp"))
        self.pid = 0
        self._loop = asyncio.get_running_loop()
        self._session = LeanSession(secrets.token_hex(16).encode())
        self._sockets: dict[str, zmq.Socket[bytes]] = {}
        self._pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        self._exchange: _Exchange | None = None
        self._last_words = ""
        self._interrupt_mode = "signal"
        self._watching: asyncio.Task[None] | None = None

    async def start(self, program: Program, cwd: str, env: Variables) -> None:
        try:
            await self._spawn(program, cwd, env)
            async with asyncio.timeout(START_S):
                await self._greet()
        except TimeoutError:
            self.kill(f"did not answer within {START_S} s of its start")
        except OSError as error:
            self.kill(f"could not be started: {error}")
        except KernelDiedError:
            pass
        if self.death:
            raise KernelDiedError(f"{self.death}. {self._last_words.strip()}".removesuffix(". "))

    async def execute(self, code: str, listener: Listener, *, is_counted: bool, metadata: Json | None = None) -> None:
        content = {"code": code, "silent": False, "store_history": is_counted, "user_expressions": {}}
        await self._ask(
            "execute_request", {**content, "allow_stdin": False, "stop_on_error": False}, listener, metadata
        )

    def interrupt(self) -> None:
        if self.death:
            return
        if self._interrupt_mode == "message":
            self._session.send(self._sockets["control"], "interrupt_request", {})
        else:
            self._signal(signal.SIGINT)

    def kill(self, how: str) -> None:
        if self.death:
            return
        self.death = how
        self._signal(signal.SIGKILL)
        self._read_pipes()
        for socket in self._sockets.values():
            self._loop.remove_reader(socket.FD)
            socket.close(linger=0)
        for pipe in list(self._pipes):
            self._close_pipe(pipe)
        shutil.rmtree(self.folder, ignore_errors=True)
        self._settle(self._exchange)

    async def _spawn(self, program: Program, cwd: str, env: Variables) -> None:
        self._interrupt_mode = program.interrupt_mode
        is_tcp = program.transport == "tcp"
        address = "127.0.0.1" if is_tcp else str(self.folder / "socket")
        file, ports = write_connection_file(
            str(self.folder / "connection.json"), ip=address, transport=program.transport, key=self._session.key
        )
        argv = [word.replace("{connection_file}", file) for word in program.argv]
        stdout, stderr = self._open_pipe("stdout"), self._open_pipe("stderr")
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env={**os.environ, **program.env, **env},
                start_new_session=True,
            )
        finally:
            os.close(stdout)
            os.close(stderr)
        self.pid = process.pid
        self._watching = self._loop.create_task(self._watch(process))
        if self.death:
            return self._signal(signal.SIGKILL)
        for channel, kind, port in (
            ("shell", zmq.DEALER, ports["shell_port"]),
            ("control", zmq.DEALER, ports["control_port"]),
            ("iopub", zmq.SUB, ports["iopub_port"]),
        ):
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
            self._sockets[channel] = socket
            socket.rcvhwm = 0
            socket.reconnect_ivl = 20
            if kind == zmq.SUB:
                socket.subscribe(b"")
            socket.connect(f"tcp://{address}:{port}" if is_tcp else f"ipc://{address}-{port}")
            self._loop.add_reader(socket.FD, self._receive, socket)
            self._receive(socket)
        return None

    async def _greet(self) -> None:
        """What is published before the subscription has arrived is lost, so this asks until it hears both answers."""
        while True:
            # A kernel that is still starting can miss a request altogether.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ASK_AGAIN_S):
                    if (await self._ask("kernel_info_request", {}, ignore)).is_idle:
                        return

    async def _ask(self, kind: str, content: Json, listener: Listener, metadata: Json | None = None) -> _Exchange:
        message = self._session.msg(kind, content, metadata=metadata)
        exchange = _Exchange(message["msg_id"], listener, self._loop.create_future())
        if not self.death:
            self._exchange = exchange
            self._session.send(self._sockets["shell"], message)
            # Its descriptor tells only of changes, and sending may have taken the notice of one.
            self._receive(self._sockets["shell"])
            try:
                await exchange.done
                self._read_pipes()
            finally:
                self._exchange = None
        if self.death:
            raise KernelDiedError(self.death)
        return exchange

    def _receive(self, socket: zmq.Socket[bytes]) -> None:
        while not self.death and int(socket.get(zmq.EVENTS)) & zmq.POLLIN:
            frames = socket.recv_multipart()
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                # Whoever could forge a signature can read the key, so it is not checked.
                # The last delimiter, since an interrupt may have left part of another message in front.
                _, header, parent, _, content = frames[-frames[::-1].index(b"<IDS|MSG>") :][:5]
                if self._exchange and json.loads(parent).get("msg_id") == self._exchange.id:
                    body = json.loads(content.decode(errors="replace"), parse_constant=lambda _: None)
                    kind = json.loads(header)["msg_type"]
                    self._hear(self._exchange, kind, body, is_published=socket is self._sockets["iopub"])

    def _hear(self, exchange: _Exchange, kind: str, content: Json, *, is_published: bool) -> None:
        if kind in ("display_data", "execute_result"):
            self._read_pipes()
        exchange.listener(kind, content)
        is_idle = kind == "status" and content["execution_state"] == "idle"
        # Our Python kernel publishes its reply, which then comes after all else.
        is_idle |= is_published and kind == "execute_reply"
        exchange.is_idle |= is_idle
        exchange.has_reply |= kind.endswith("_reply")
        if exchange.is_idle and exchange.has_reply:
            self._settle(exchange)
        elif kind == "kernel_info_reply":
            self._loop.call_later(GREETING_S, self._settle, exchange)
        elif is_idle:
            # An interrupt at the wrong moment leaves a kernel idle with no reply.
            self._loop.call_later(REPLY_S, self._settle, exchange)

    @staticmethod
    def _settle(exchange: _Exchange | None) -> None:
        if exchange and not exchange.done.done():
            exchange.done.set_result(None)

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        code = await process.wait()
        if code == -signal.SIGKILL:
            self.kill("was killed, as happens when the sandbox runs out of memory")
        else:
            self.kill(
                f"exited with {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
            )

    def _signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def _open_pipe(self, stream: str) -> int:
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._pipes[ours] = (stream, codecs.getincrementaldecoder("utf-8")("replace"))
        self._loop.add_reader(ours, self._read_pipe, ours)
        return theirs

    def _close_pipe(self, pipe: int) -> None:
        del self._pipes[pipe]
        self._loop.remove_reader(pipe)
        os.close(pipe)

    def _read_pipes(self) -> None:
        for pipe in list(self._pipes):
            self._read_pipe(pipe)

    def _read_pipe(self, pipe: int) -> None:
        """One read takes all that a pipe can hold."""
        stream, decoder = self._pipes[pipe]
        try:
            size_bytes = os.readv(pipe, [_BUFFER])
        except BlockingIOError:
            return
        if size_bytes == 0:
            self._close_pipe(pipe)
            return
        text = decoder.decode(_BUFFER[:size_bytes])
        self._last_words = (self._last_words + text)[-LAST_WORDS_CHARACTERS:]
        if self._exchange:
            self._exchange.listener("pipe", {"name": stream, "text": text})
