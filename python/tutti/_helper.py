"""The helper: a fresh interpreter that supervises the workers, and that they are forked from."""

import atexit
import os
import sys

from . import _core, _worker
from ._errors import Error

# A worker has one core, so the libraries that it imports should start no threads.
_PROGRAM = """\
import os, sys
os.environ.setdefault("OMP_NUM_THREADS", "1")
end = 2 + int(sys.argv[1])
sys.path[:] = sys.argv[2:end]
from tutti._helper import main
main(sys.argv[end:])"""


def command() -> list[str]:
    """Returns how to start a helper that finds this very package."""
    if not sys.executable:
        raise Error("tutti starts its workers from sys.executable, which is not set")
    path = [*map(str, sys.path), os.path.dirname(os.path.dirname(__file__))]
    return [sys.executable, "-c", _PROGRAM, str(len(path)), *path]


def _fork() -> int:
    try:
        return os.fork()
    except OSError as error:
        return -(error.errno or 1)


def _end_worker() -> None:
    """Does what the end of an interpreter would, as far as the user's code can tell."""
    _worker.forget(_worker.workers_memory)
    atexit._run_exitfuncs()
    _worker.flush_output()


def main(arguments: list[str]) -> None:
    del sys.argv[1:]
    _core._run_helper(arguments, _fork, _end_worker)
