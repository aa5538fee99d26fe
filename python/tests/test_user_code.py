"""Kernels and tasks that are written in Python."""

import ctypes
import pickle
import threading

import numpy as np
import pytest
import tutti as tt
from numpy.testing import assert_allclose, assert_equal

XS = np.arange(14, dtype=np.float32).reshape(7, 2)
X = tt.input("x", np.float32, (tt.rows, 2))


def test_every_rank_runs_a_copy_and_keeps_its_own_state():
    seen = []

    def visit(worker, amount, *, twice):
        seen.append(worker.rank)
        worker.state["total"] = worker.state.get("total", worker.rank) + amount * (1 + twice)
        return worker.state["total"], worker.team_size

    for _ in range(2):  # The second team starts afresh, on rank 0 too.
        with tt.fork(2) as team:
            team.run(visit, 1, twice=False)
            assert team.run(visit, 5, twice=True) == [(11, 2), (12, 2)]
    assert seen == []


def test_a_task_sets_variables_only_if_it_succeeds_everywhere(team):
    v = tt.shared("of_a_task", np.zeros(2))

    def bump(worker, divisor):
        worker.set("of_a_task", worker.get("of_a_task") + worker.rank)
        worker.state["kept"] = worker
        return 1 / (worker.rank - divisor)

    team.run(bump, 9)
    with pytest.raises(tt.WorkerError, match=r"rank 1.*\n.*test_user_code.py.*in bump\n") as caught:
        team.run(bump, 1)
    assert pickle.loads(pickle.dumps(caught.value)).rank == 1
    assert_equal(team.gather(v), [[0, 0], [1, 1], [2, 2]])
    with pytest.raises(tt.WorkerError, match="only inside a task"):
        team.run(lambda worker: worker.state["kept"].get("of_a_task"))


def test_a_kernel_keeps_state_and_its_inputs(team):
    class Delay:
        last = None

        def __call__(self, x):
            before, self.last = self.last, x
            row = tt.this_worker().first_row + np.arange(len(x))
            return x * 0 if before is None else before, row

    delayed = tt.kernel("delay", Delay()).apply([X], [(np.float32, X.shape), (np.int32, tt.rows)])
    f = team.function([X], delayed)
    f(XS)
    assert_equal(f(-XS), (XS, np.arange(7)))


def test_a_kernel_has_a_gradient(team):
    sine = tt.kernel("sine", np.sin, lambda inputs, outputs, seeds: [seeds[0] * tt.cos(inputs[0])])
    f = team.function([X], tt.grad(sine([X], X.dtype, X.shape).sum(), X))
    assert_allclose(f(XS, slices=2), np.cos(XS), atol=1e-6)


@pytest.mark.parametrize(
    "body, message",
    [
        (lambda x: x[:, 0], "declared as int64"),
        (lambda x: x + 0.5, "does not hold"),
        (lambda x: None, "does not hold"),
        (lambda x: exit(3), "SystemExit|NameError"),
        (lambda x: {}["a" * 99999], "(?s)'bad'|bad.*KeyError"),
        (lambda x: tt.fork(1), "may not use a team"),
    ],
)
def test_a_failing_kernel_leaves_the_team_usable(team, body, message):
    with pytest.raises(tt.WorkerError, match=message):
        team.function([X], tt.kernel("bad", body)([X], np.int64, X.shape))(XS)
    assert team.run(lambda worker: worker.rank) == [0, 1, 2]


def test_what_cannot_be_pickled_is_named(team):
    lock = threading.Lock()
    with pytest.raises(tt.Error, match="cannot pickle.*lock"):
        team.run(lambda worker: lock)
    with pytest.raises(tt.WorkerError, match="the task's result"):
        team.run(lambda worker: threading.Lock())


def test_workers_follow_the_path_and_the_folder(team, tmp_path, monkeypatch):
    (tmp_path / "written_late.py").write_text("def read(worker):\n    return open('note').read()\n")
    (tmp_path / "note").write_text("here")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert team.run(__import__("written_late").read) == ["here"] * 3


def test_workers_draw_different_random_numbers(team):
    drawn = team.run(lambda worker: (np.random.rand(), __import__("random").random()))
    assert len({number for pair in drawn for number in pair}) == 6


def test_a_crash_in_python_is_a_lost_worker():
    with tt.fork(2) as team:
        with pytest.raises(tt.WorkerLost, match="rank 1.*SIGSEGV"):
            team.run(lambda worker: worker.rank and ctypes.string_at(0))
        team.restart()
        assert team.run(lambda worker: worker.rank) == [0, 1]


def test_threads_take_turns_on_a_team_whose_kernel_needs_the_gil(team):
    f = team.function([X], tt.kernel("negate", np.negative)([X], X.dtype, X.shape))
    v, results = tt.shared("v", 1.0), []

    def work():
        results.extend(f(XS).sum() + team.get(v) for _ in range(100))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [-90] * 300


def test_the_programs_own_modules_and_classes_are_copied_and_left_alone(run_script, tmp_path):
    (tmp_path / "mine.py").write_text("K = 1\ndef scale(worker): return K\n")
    run_script("""
        import mine
        RATE = 1
        class Agent:
            def rate(self): return RATE
        agent, team = Agent(), tt.fork(2)
        assert [type(each) for each in team.run(lambda worker: agent)] == [Agent, Agent]
        RATE = mine.K = 7
        assert agent.rate() == 7 and team.run(lambda worker: agent.rate()) == [7, 7]
        assert team.run(mine.scale) == team.run(lambda worker: mine.scale(0)) == [7, 7]""")


def test_workers_clean_up_when_the_team_ends(tmp_path):
    def begin(worker):
        worker.state["log"] = open(tmp_path / f"log{worker.rank}", "w")
        worker.state["log"].write("kept")
        if worker.rank:
            __import__("atexit").register((tmp_path / "left").touch)

    with tt.fork(2) as team:
        team.run(begin)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "log0": "kept",
        "log1": "kept",
        "left": "",
    }
