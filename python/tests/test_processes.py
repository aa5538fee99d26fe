"""Whole programs: how they start and end, Ctrl-C, notebooks, hosts, and the debugging tools."""

import ast
import json
import time
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

FAMILY = "[*team.pids[1:], team.run(lambda w: __import__('os').getppid())[1]]"


def assert_all_end(pids):
    def lives(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    deadline = time.monotonic() + 60
    while any(map(lives, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    "ending, status", [("", 0), ("1 / 0", 1), ("os._exit(5)", 5), ("os.kill(os.getpid(), 9)", -9)]
)
def test_no_process_outlives_the_program(run_script, ending, status):
    ended = run_script(
        f"""
        import os
        team = tt.fork(3)
        print({FAMILY}, flush=True)
        {ending}""",
        status=status,
    )
    assert_all_end(ast.literal_eval(ended.stdout))


def test_fork_works_among_threads_and_in_children_without_a_main_guard(run_script):
    ended = run_script("""
        import os, threading
        lock = threading.Lock()
        def churn():
            while True:
                with lock:
                    np.ones((99, 99)) @ np.ones((99, 99))
        threading.Thread(target=churn, daemon=True).start()
        def ranks():
            with tt.fork(2) as team:
                print(team.run(lambda worker: print("hello") if worker.rank else 0), flush=True)
        thread = threading.Thread(target=ranks)
        thread.start()
        thread.join()
        with lock:
            child = os.fork()
        if child:
            os.waitpid(child, 0)
        ranks()
        child or os._exit(0)""")
    assert ended.stdout == "hello\n[0, None]\n" * 3


@pytest.mark.parametrize("body", ["x", "tt.kernel('k', np.negative)([x], x.dtype, x.shape)"])
def test_a_program_exits_quietly_while_a_daemon_thread_is_in_a_call(run_script, body):
    assert (
        run_script(f"""
        import threading, time
        x = tt.input("x", np.float32, (tt.rows,))
        f = tt.fork(2).function([x], {body})
        threading.Thread(target=lambda: [f([1, 2]) for _ in iter(int, 1)], daemon=True).start()
        time.sleep(0.2)""").stderr
        == ""
    )


def test_a_supervisor_that_cannot_start_is_an_error(run_script):
    ended = run_script("""
        import sys
        python = sys.executable
        for sys.executable in ("/bin/false", "/nowhere", python):
            try:
                print(tt.fork(2).size)
            except tt.Error as error:
                print(error)""")
    assert ["ended at once" in ended.stdout, "/nowhere" in ended.stdout, ended.stdout[-2]] == [
        1,
        1,
        "2",
    ]


@pytest.mark.parametrize(
    "work",
    [
        "team.run(lambda worker: (worker.set('count', 1), time.sleep(999)))",
        "team.run(lambda worker: time.sleep(999 * worker.rank))",
        "exec('async def main(): team.run(lambda w: time.sleep(999))'); __import__('asyncio').run(main())",
        "team.function([], tt.kernel('nap', lambda x: time.sleep(999))([x], x.dtype, x.shape), bump)()",
        "team.function([], tt.scan(lambda c, _: ([tt.sin(c[0])], []), [x], length=10**12)[0], bump)()",
    ],
)
def test_ctrl_c_ends_any_work_and_changes_nothing(run_script, work):
    assert (
        run_script(f"""
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        team = tt.fork(3)
        count, x = tt.shared("count", 0), tt.shared("x", np.ones(6), tt.rows)
        bump = {{count: count + 1}}
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {work}
        except KeyboardInterrupt:
            team.function(updates=bump)()
            print(team.gather(count))""").stdout
        == "[1 1 1]\n"
    )


def test_a_program_with_its_own_handler_finishes_the_call(run_script):
    assert (
        run_script("""
        import os, signal, time
        signal.signal(signal.SIGINT, lambda *_: print("asked"))
        team, master = tt.fork(2), os.getpid()
        print(team.run(lambda w: w.rank and (os.kill(master, signal.SIGINT), time.sleep(0.2), 7)[2]))
        """).stdout
        == "asked\n[0, 7]\n"
    )


def test_a_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # Or the kernel would not show what C++ prints.
    cells = [
        "import numpy as np, tutti as tt\nteam = tt.fork(2)",
        "x = tt.input('x', np.float32, (tt.rows,))\ndef twice(piece): return 2 * piece",
        "team.function([x], tt.kernel('twice', twice)([x], x.dtype, x.shape))([1, 2, 3]).tolist()",
        "x @ x.sum()",
        "import builtins, time\nlines = ['continue', '3 * a']\n"
        "builtins.input = lambda prompt: lines.pop()\ntt.repl(team, {'a': [1.0, 2.0]}); time.sleep(1)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True, kernel_name="python3").execute(cwd=tmp_path)
    assert notebook.cells[2].outputs[0].data["text/plain"] == "[2.0, 4.0, 6.0]"
    assert notebook.cells[3].outputs[0].evalue.startswith("In[4]:1: matmul")
    assert "f32[2] [3, 6]" in "".join(
        output.get("text", "") for output in notebook.cells[4].outputs
    )


def test_a_notebooks_kernel_can_be_interrupted_and_restarted():
    manager, client = start_new_kernel(kernel_name="python3")
    try:
        printed = []
        client.execute_interactive(
            f"import time, tutti\nteam = tutti.fork(3)\nprint({FAMILY})",
            output_hook=lambda m: printed.append(m["content"].get("text", "")),
        )
        client.execute("team.run(lambda worker: time.sleep(999))")
        time.sleep(1)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        manager.restart_kernel()
        assert_all_end(ast.literal_eval("".join(printed)))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_profile_the_trace_and_the_nan_hunt_cite_pythons_lines(run_script, tmp_path):
    program = """
        team = tt.fork(2, profile=True, trace="trace.json")
        x = tt.input("x", np.float32, (tt.rows, 64))
        y = tt.nn.linear(tt.nn.Module()["fc"], x, 64)
        z = tt.log(y * y - 99)
        team.function([x], z.sum())(np.ones((64, 64), np.float32))"""
    assert "script.py:5" in run_script(program).stderr
    assert json.loads((tmp_path / "trace.json").read_text())
    assert (
        "script.py:6"
        in run_script(program, status=1, TUTTI_CHECK_NAN="1").stderr.split("Error")[-1]
    )


def test_the_prompt_sees_pythons_functions(run_script, tmp_path):
    (tmp_path / "typed").write_text("twice(xs)\nstep 3\n")
    ended = run_script("""
        team, x = tt.fork(2), tt.input("x", np.float32, (tt.rows,))
        f = team.function([x], tt.kernel("k", lambda x: 2 * x)([x], x.dtype, x.shape), name="twice")
        print("steps", tt.repl(team, {"xs": [1.0, 4.0]}, script="typed", can_step=True).steps)
        assert tt.doctor()""")
    assert "[2, 8]" in ended.stdout and "steps 3" in ended.stdout


def test_hosts_under_mpirun(run_on_two_hosts):
    run_on_two_hosts(
        """
        with tt.fork(2, device="cpu") as team:
            assert (team.size, team.hosts) == (4, 2)
            x = tt.input("x", np.float32, (tt.rows,))
            f = team.function([x], tt.kernel("square", np.square)([x], x.dtype, x.shape).sum())
            assert f([1, 2, 3]) == 14 and f([[1], [2, 3, 4]][team.host], own_rows=True) == 30
            assert team.run(lambda worker: worker.rank) == [0, 1, 2, 3]
            assert team.from_each_host(bytes([team.host])) == [b"\\0", b"\\1"]"""
    )


def test_gpus_on_the_stand_in_after_the_program_has_started_cuda(run_on_stand_in):
    assert (
        run_on_stand_in(
            """
        import ctypes
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
        team, x = tt.fork(2, device="cuda"), tt.input("x", np.float32, (tt.rows,))
        print(team.device, team.function([x], (x * x).sum())([1, 2, 3]))"""
        ).stdout
        == "cuda 14.0\n"
    )


def test_gpus_pad_long_uneven_axes_of_bf16_products_and_stage_large_batches(run_on_stand_in):
    run_on_stand_in(
        """
        random = np.random.default_rng(0)
        xs, ws, large = (
            random.integers(-2, 3, shape).astype("f") for shape in [(5, 8), (8, 1027), (7, 1 << 20)]
        )
        team, w = tt.fork(2, device="cuda"), tt.shared("w", ws)
        x = tt.input("x", np.float32, (tt.rows, 8))
        y = x @ w
        got = team.function([x], [y, *tt.grad(tt.relu(y).sum(), [x, w])], precision="bf16")(xs)
        slope = (xs @ ws > 0).astype("f")
        for a, b in zip(got, [xs @ ws, slope @ ws.T, xs.T @ slope], strict=True):
            np.testing.assert_allclose(a, b, 2**-8)
        x = tt.input("x", np.float32, (tt.rows, 1 << 20))
        np.testing.assert_array_equal(team.function([x], x[:, ::4096])(large), large[:, ::4096])"""
    )
