"""E2B's Python code interpreter against the server that interpreter.test.ts starts."""

import os
import unittest

from e2b_code_interpreter import AsyncSandbox, Sandbox, TimeoutException

# With none, the client would call E2B's cloud.
assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:")

CHARTS = """
import matplotlib.pyplot as plt
_, axes = plt.subplots(2, 2)
axes[0, 0].plot([1, 2], [3, 4], label="a")
axes[0, 1].scatter([1], [2])
axes[1, 0].bar(["x"], [5])
axes[1, 1].boxplot([1, 2, 3])
plt.show()
"""


class Synchronous(unittest.TestCase):
    def test_cells(self):
        with Sandbox.create() as sandbox:
            heard = []
            first = sandbox.run_code("import os; print(os.environ['A']); 6 * 7", envs={"A": "a"}, on_stdout=heard.append)
            self.assertEqual((first.text, first.logs.stdout, heard[0].line), ("42", ["a\n"], "a\n"))
            self.assertEqual(sandbox.run_code("1 / 0").error.name, "ZeroDivisionError")
            with self.assertRaises(TimeoutException):
                sandbox.run_code("import time; kept = 1; time.sleep(100)", timeout=5)
            self.assertEqual(sandbox.run_code("kept").text, "1")

            line, scatter, bar, box = sandbox.run_code(CHARTS).results[0].chart.elements
            self.assertEqual([each.type for each in (line, scatter, bar, box)], ["line", "scatter", "bar", "box_and_whisker"])
            self.assertEqual(line.elements[0].points, [(1, 3), (2, 4)])
            self.assertEqual((bar.elements[0].value, box.elements[0].median), (5, 2))


class Asynchronous(unittest.IsolatedAsyncioTestCase):
    async def test_contexts(self):
        async with await AsyncSandbox.create() as sandbox:
            context = await sandbox.create_code_context(language="javascript")
            self.assertEqual((await sandbox.run_code("const x = await 2; x", context=context)).text, "2")
            self.assertIn(context.id, [each.id for each in await sandbox.list_code_contexts()])
            await sandbox.restart_code_context(context)
            self.assertEqual((await sandbox.run_code("x", context=context)).error.name, "ReferenceError")
            await sandbox.remove_code_context(context)
            self.assertEqual(len(await sandbox.list_code_contexts()), 1)
            self.assertEqual((await sandbox.run_code("[1, 2]")).results[0].json, [1, 2])
