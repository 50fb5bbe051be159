"""Run by client.test.ts, with only CORRAL_HOME set."""

import io
import json
import os
import pickle
import random
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import resources
from pathlib import Path, PurePosixPath
from unittest import mock

from corral import Corral, CorralError, Sandbox

HOME = Path(os.environ["CORRAL_HOME"])
SERVER = json.loads((HOME / "server.json").read_text())
KEY = json.loads((HOME / "credentials.json").read_text())["default"]


class Case(unittest.TestCase):
    @contextmanager
    def refused(self, code):
        with self.assertRaises(CorralError) as caught:
            yield caught
        self.assertEqual(caught.exception.code, code, caught.exception)


class Commands(Case):
    @classmethod
    def setUpClass(cls):
        cls.sandbox = cls.enterClassContext(Sandbox.create(env={"A": "1"}, files={"in/a.bin": b"\0\xff"}))

    def test_results_are_the_same_streamed_or_not(self):
        for streamed in ({}, {"on_stdout": len}):
            command = "cat a.bin -; echo $A$B >&2; exit 3"
            result = self.sandbox.exec(command, cwd="in", env={"B": "é"}, stdin="x", **streamed)
            self.assertEqual((result.stdout_bytes, result.stderr, result.exit_code), (b"\0\xffx", "1é\n", 3))
            self.assertFalse(result.truncated)
            self.assertEqual(self.sandbox.exec(["echo", "$A"], **streamed).stdout, "$A\n")
            result = self.sandbox.exec("seq 9", max_output_bytes=4, **streamed)
            self.assertEqual((result.stdout, result.truncated), ("1\n2\n", True))
            result = self.sandbox.exec("sleep 60", timeout_ms=100, **streamed)
            self.assertEqual((result.exit_code, result.timed_out), (124, True))

    def test_output_comes_while_it_runs_in_whole_characters(self):
        heard = []

        def hear(text):
            heard.append(text)
            self.sandbox.files.write("go", "")

        command = r"printf 'a\303'; until [ -e go ]; do sleep 0.05; done; printf '\251'"
        self.sandbox.exec(command, on_stdout=hear, timeout_ms=30_000)
        self.assertEqual(heard, ["a", "é"])

    def test_a_callback_that_raises_ends_the_command(self):
        with self.assertRaises(ZeroDivisionError):
            self.sandbox.exec("echo $$ > pid; echo up; sleep 600", on_stdout=lambda _: 1 / 0)
        gone = self.sandbox.exec("while kill -0 $(cat pid); do sleep 0.05; done", timeout_ms=20_000)
        self.assertFalse(gone.timed_out)

    def test_large_input(self):
        data = random.Random(1).randbytes(9 * 2**20)
        self.assertEqual(self.sandbox.exec("wc -c", stdin=data).stdout, f"{len(data)}\n")
        self.assertEqual(self.sandbox.exec("head -c1", stdin=data).stdout_bytes, data[:1])

    def test_files(self):
        files, name = self.sandbox.files, "a b&c=#?%+é.txt"
        data = random.Random(2).randbytes(600_000)
        self.assertEqual(files.write(f"d/{name}", io.BytesIO(data), mode=0o600).mode, 0o600)
        self.assertEqual(files.read(PurePosixPath("d", name)), data)
        files.mkdir("d/e")
        files.move(f"d/{name}", "d/e/f")
        self.assertEqual([entry.name for entry in files.list("d", depth=2)], ["e", "f"])
        files.write("d/e/f", iter([b"on", b"e"]))
        self.assertEqual(files.read_text("d/e/f"), "one")
        with self.refused("directory_not_empty"):
            files.remove("d")
        files.remove("d", recursive=True)
        self.assertFalse(files.exists("d"))
        with self.refused("file_not_found"):
            files.read("d")
        with self.refused("is_a_directory"):
            files.write("/tmp", data)
        self.assertEqual(files.write("/etc/x", "", user="root").uid, 0)

    def test_bad_input(self):
        for call in (
            lambda: self.sandbox.exec("true", timeout_ms=float("nan")),
            lambda: self.sandbox.exec("true", timeout_ms=-1),
            lambda: self.sandbox.exec(b"true"),
            lambda: self.sandbox.exec("true", stdin=5),
            lambda: self.sandbox.exec("true", idempotency_key="a\nb"),
            lambda: self.sandbox.exec("true", max_output_bytes=-1, on_stdout=len),
            lambda: self.sandbox.files.write("a", "\ud800"),
            lambda: self.sandbox.files.read("\ud800"),
            lambda: self.sandbox.files.read("a" * 100_000),
            lambda: self.sandbox.files.read("a" * 20_000),
            lambda: Sandbox.connect("../keys"),
        ):
            with self.refused("invalid_request"):
                call()


class Lifecycle(Case):
    def test_pause_snapshot_fork_and_stop(self):
        with Sandbox.create(metadata={"job": "7"}) as sandbox:
            sandbox.files.write("/tmp/memory", "kept")
            self.assertEqual(sandbox.pause().state, "paused")
            with self.refused("sandbox_paused"):
                sandbox.exec("true")
            self.assertEqual(sandbox.resume().state, "running")
            with sandbox.fork()[0] as child:
                self.assertEqual(child.files.read_text("/tmp/memory"), "kept")
            sandbox.files.write("disk", "first")
            snapshot = sandbox.snapshot("first", files_only=True)
            sandbox.files.write("disk", "second")
            stopped = sandbox.stop()
            self.assertEqual((stopped.state, stopped.memory, stopped.crashes), ("stopped", "none", 0))
            sandbox.resume()
            self.assertEqual((sandbox.files.read_text("disk"), sandbox.files.exists("/tmp/memory")), ("second", False))
            sandbox.rollback("first")
            self.assertEqual(Sandbox.connect(sandbox.id).files.read_text("disk"), "first")
            sandbox.files.write("/etc/changed", "system")
            sandbox.update_image()
            self.assertEqual((sandbox.files.exists("disk"), sandbox.files.exists("/etc/changed")), (True, False))
            self.assertEqual([each.metadata for each in Corral().sandboxes()], [{"job": "7"}])
        self.assertEqual([each.snapshot_id for each in Corral().snapshots()], [snapshot.snapshot_id])
        Corral().remove_snapshot("first")
        self.assertEqual((Corral().snapshots(), Corral().sandboxes()), ([], []))

    def test_an_exception_closes_it(self):
        with self.assertRaises(KeyboardInterrupt), Sandbox.create(max_cost_cents=5) as sandbox:
            self.assertEqual(sandbox.update(max_cost_cents=6).max_cost_cents, 6)
            raise KeyboardInterrupt
        with self.refused("sandbox_ended"):
            sandbox.exec("true")


class Money(Case):
    def test_ceilings_and_receipts(self):
        corral = Corral()
        before = corral.account().spent_cents
        with self.refused("over_max") as caught:
            corral.run("sandbox-create", max_cost_cents=2)
        self.assertEqual(pickle.loads(pickle.dumps(caught.exception)).price_cents, 3)
        self.assertEqual(corral.quote("sandbox-create").price_cents, 3)
        self.assertEqual(next(corral.history()).error, "over_max")

        with Sandbox.create(billing="one_off", max_cost_cents=5, client=corral) as sandbox:
            self.assertEqual(sandbox.receipt.charged_cents, 3)
            with self.refused("over_max"):
                sandbox.exec("true", max_cost_cents=0.5)
            first, again = (sandbox.exec("date +%N", intent="why", idempotency_key="once") for _ in range(2))
            self.assertEqual((first.charged_cents, first.stdout), (1, again.stdout))
        self.assertEqual((sandbox.close().cost_cents, sum(item.cents for item in sandbox.cost().items)), (5, 5))
        self.assertAlmostEqual(corral.account().spent_cents - before, 5)
        intents = {entry.transaction_id: entry.intent for entry in corral.history(sandbox_id=sandbox.id)}
        self.assertEqual(intents[first.transaction_id], "why")


@contextmanager
def stand_in(status, *pieces):
    """Another server, which gives one reply to all and records what it was sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.headers, self.rfile.read(int(self.headers["content-length"] or 0))))
            self.send_response_only(status)
            self.send_header("location", SERVER["url"] + self.path)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)
                time.sleep(0.001)

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


class Connecting(Case):
    def test_it_is_installed_with_its_type_mark(self):
        mark = resources.files("corral") / "py.typed"
        self.assertTrue(mark.is_file() and "site-packages" in str(mark))

    def test_variables(self):
        with mock.patch.dict(os.environ, CORRAL_URL=SERVER["url"] + "/", CORRAL_HOME="/nonexistent"):
            with self.refused("unauthorized"):
                Corral().account()
            os.environ["CORRAL_API_KEY"] = KEY
            self.assertEqual(Corral().account().key_name, "default")
        for options in ({"url": "localhost:7070"}, {"url": "http://"}, {"url": "http://a:x"}, {"api_key": "a b"}):
            with self.refused("invalid_config"):
                Corral(**options)

    def test_the_local_key_goes_nowhere_else(self):
        with stand_in(307, b"<html>") as (url, seen):
            with mock.patch.dict(os.environ, http_proxy=url, all_proxy=url, no_proxy=""):
                subprocess.run([sys.executable, "-c", "import corral; corral.Corral().account()"], check=True)
            self.assertEqual(seen, [])
            with self.refused("connection_failed"):
                Corral(url=url).account()
            self.assertEqual([headers["authorization"] for headers, _ in seen], [None])
        with self.refused("connection_failed"):
            Corral(url=url).account()

    def test_a_dead_server_is_replaced_and_its_port_gets_no_key(self):
        program = Path(__file__).parents[2] / "bin/corral"
        with subprocess.Popen(["true"]) as dead:
            pass
        with (
            tempfile.TemporaryDirectory() as home,
            stand_in(200) as (url, seen),
            mock.patch.dict(os.environ, CORRAL_HOME=home, CORRAL_PORT="0", CORRAL_POOL_SIZE="0"),
        ):
            Path(home, "server.json").write_text(json.dumps({**SERVER, "url": url, "pid": dead.pid}))
            try:
                self.assertEqual(Corral().account().spent_cents, 0)
            finally:
                subprocess.run([program, "down", "--all"], check=True, capture_output=True, timeout=60)
            # `corral up` asks that port for its health, which takes no key.
            self.assertEqual([headers["authorization"] for headers, _ in seen if "authorization" in headers], [])

    def test_only_what_is_given_is_sent_and_new_fields_are_ignored(self):
        reply = {"ok": True, "data": {"sandbox_id": "a1", "new": 1}, "charged_cents": 2, "transaction_id": "t", "x": 1}
        with stand_in(200, json.dumps(reply).encode()) as (url, seen):
            sandbox = Sandbox.create(service="modal", gpu="H100", needs=("pause",), client=Corral(url=url))
        self.assertEqual(json.loads(seen[0][1]), {"service": "modal", "gpu": "H100", "needs": ["pause"]})
        self.assertEqual((sandbox.id, sandbox.receipt.charged_cents), ("a1", 2))

    def test_events_survive_any_split(self):
        seeded = random.Random(3)
        for _ in range(20):
            events = [{"text": "".join(seeded.choices("a\n\r\x85\u2028é😀", k=9))} for _ in range(3)]
            data = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events).encode()
            cuts = [0, *sorted(seeded.sample(range(len(data)), 5)), len(data)]
            with stand_in(200, *(data[start:end] for start, end in zip(cuts, cuts[1:]))) as (url, _):
                self.assertEqual(list(Corral(url=url)._api.events("GET", "/")), events)


class Interpreter(Case):
    def test_cells(self):
        with Sandbox.create(template="code-interpreter") as sandbox:
            self.assertEqual(sandbox.run_code("x = 6; x * 7").text, "42")
            self.assertEqual(sandbox.run_code("1 / 0").error.name, "ZeroDivisionError")
            self.assertTrue(sandbox.run_code("while True: pass", timeout_ms=200).timed_out)
            heard, shown = [], []
            code = "from PIL import Image; print('a\\u2028b'); display(Image.new('L', (2, 2))); x"
            cell = sandbox.run_code(code, on_stdout=heard.append, on_result=shown.append)
            self.assertEqual(("".join(heard), cell.stdout, cell.text), ("a\u2028b\n", "a\u2028b\n", "6"))
            self.assertEqual((shown, cell.results[0].png[:4]), (cell.results, b"\x89PNG"))
