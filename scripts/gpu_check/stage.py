"""Running a stage's checks within a deadline, and keeping its report true at every moment."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Figures = dict[str, Any]
Words = Sequence[object]


class Failed(Exception):
    """A check has not shown what it set out to; the text says why."""


class Skipped(Exception):
    """A check does not apply to this machine; the text says why."""


@dataclass(frozen=True)
class Check:
    name: str
    action: Callable[["Attempt"], None]
    alone: bool = False  # Nothing runs beside it. Otherwise its neighbours in the list do.
    limit_s: float = 300


def kill_group(process: "subprocess.Popen[str]") -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Attempt:
    """One run of a check: its programs, its log, and the figures that it has noted."""

    def __init__(self, log: Path, on_change: Callable[[], None] = lambda: None) -> None:
        self.log = log
        self.figures: Figures = {}
        self.stopped = ""  # Why its programs were killed, if they were.
        self._on_change = on_change
        self._processes: set[subprocess.Popen[str]] = set()
        self._lock = threading.Lock()
        log.write_text("")

    def note(self, **figures: object) -> None:
        self.figures = {**self.figures, **figures}
        self._on_change()

    def write(self, text: str) -> None:
        with self.log.open("a") as log:
            log.write(text)

    def stop(self, reason: str) -> None:
        with self._lock:
            self.stopped = self.stopped or reason
            for process in self._processes:
                kill_group(process)

    @contextlib.contextmanager
    def start(self, words: Words, env: Mapping[str, str],
              piped: bool = True) -> Iterator["subprocess.Popen[str]"]:
        """A program whose errors go to the log, as does its output unless that is piped."""
        command = [str(word) for word in words]
        self.write(f"$ {shlex.join(command)}\n")
        with self._lock, self.log.open("a") as log:
            if self.stopped:
                raise Failed(self.stopped)
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE if piped else log,
                stderr=log, text=True, errors="replace", start_new_session=True)
            self._processes.add(process)
        with process:
            try:
                yield process
            finally:
                with self._lock:
                    self._processes.remove(process)
                    kill_group(process)

    def run(self, words: Words, env: Mapping[str, str], piped: bool = True) -> str:
        """The output of a program that must succeed."""
        with self.start(words, env, piped) as process:
            output = process.communicate()[0] or ""
        self.write(output)
        if process.returncode != 0:
            raise Failed(f"{Path(str(words[0])).name} ended with status {process.returncode}")
        return output


class Stage:
    def __init__(self, name: str, checks: list[Check], folder: Path, facts: Figures) -> None:
        self._name, self._checks, self._facts = name, checks, facts
        self._logs, self._report = folder / name, folder / f"{name}.json"
        self._results: dict[str, Figures] = {check.name: {"status": "not run"} for check in checks}
        self._attempts: dict[str, Attempt] = {}
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._stopped = ""
        self._stopping = threading.Event()
        self._verdict = "unfinished"
        self._logs.mkdir(exist_ok=True)

    def run(self, jobs: int, limit_s: float) -> bool:
        """Whether every check has passed or was skipped. A failure stops no other check."""
        self._save()
        deadline = threading.Timer(limit_s, self._stop, ["out of time"])
        deadline.start()
        with ThreadPoolExecutor(jobs) as pool:
            try:
                for group in self._groups():
                    list(pool.map(self._attempt, group))
            except KeyboardInterrupt:
                self._stop("cut off")
                raise
            finally:
                deadline.cancel()
        statuses = [result["status"] for result in self._results.values()]
        passed, skipped = statuses.count("passed"), statuses.count("skipped")
        failed = len(statuses) - passed - skipped
        self._verdict = "failed" if failed else "passed"
        self._save()
        print(f"{self._name}: {passed} passed, {failed} failed, {skipped} skipped", flush=True)
        return failed == 0

    def _groups(self) -> list[list[Check]]:
        groups: list[list[Check]] = []
        for check in self._checks:
            if not groups or check.alone or groups[-1][-1].alone:
                groups.append([])
            groups[-1].append(check)
        return groups

    def _stop(self, reason: str) -> None:
        with self._lock:
            self._stopped = reason
            for attempt in self._attempts.values():
                attempt.stop(reason)
            self._stopping.set()

    def _attempt(self, check: Check) -> None:
        with self._lock:
            if self._stopped:
                return
            attempt = Attempt(self._logs / f"{check.name}.log", self._save)
            self._attempts[check.name] = attempt
            self._results[check.name] = {"status": "running"}
            self._save()
        began = time.monotonic()
        timer = threading.Timer(check.limit_s, attempt.stop, ["out of time"])
        timer.start()
        status, reason = "passed", ""
        try:
            check.action(attempt)
        except Skipped as skipped:
            status, reason = "skipped", str(skipped)
        except Exception as error:  # Even a fault in this program must not stop the other checks.
            if not isinstance(error, Failed):
                attempt.write(traceback.format_exc())
            timer.cancel()
            if not attempt.stopped:
                # A signal for the whole job may end the check's program before it arrives here.
                self._stopping.wait(1)
            status, reason = (attempt.stopped, "") if attempt.stopped else ("failed", str(error))
        timer.cancel()
        seconds = round(time.monotonic() - began, 1)
        with self._lock:
            self._results[check.name] = {"status": status, "reason": reason, "seconds": seconds}
            self._save()
            print(f"{check.name:<32} {status:<12} {seconds:6.1f} s  {reason}".rstrip(), flush=True)
            if status == "failed":
                for line in attempt.log.read_text(errors="replace").splitlines()[-8:]:
                    print(f"    {line[:200]}", flush=True)

    def _save(self) -> None:
        with self._lock:
            checks = {name: dict(result) for name, result in self._results.items()}
            for name, attempt in self._attempts.items():
                checks[name].update(log=f"{self._name}/{name}.log", **attempt.figures)
            report = {"stage": self._name, "verdict": self._verdict, **self._facts,
                      "seconds": round(time.monotonic() - self._began, 1), "checks": checks}
            write_report(self._report, report)


def write_report(path: Path, report: Figures) -> None:
    """Replaces the file in one step, so that a kill leaves the report before or the one after."""
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(report, indent=1) + "\n")
    draft.replace(path)
