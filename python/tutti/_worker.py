"""Runs the user's Python on the ranks.

A worker is no fork of the user's program, so code reaches it as a pickle. Rank 0 runs an unpickled
copy too, so that all ranks behave alike.
"""

import faulthandler
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from . import _pickles
from ._arrays import BFLOAT16
from ._errors import Error
from .typing import Array, ArrayLike

# What comes before a kernel's pickle: its number, and how many inputs and outputs this use has.
KERNEL_HEADER = struct.Struct("=QII")
_LONGEST_TRACEBACK = 7000  # In bytes. A rank's error holds 8,191.

_Result = TypeVar("_Result")
_Memory = dict[str, Any]  # What the package keeps for one team in one process.
workers_memory: _Memory = {}


class Worker:
    """What a task, or a kernel, sees of the worker that runs it."""

    __module__ = "tutti"

    def __init__(self, memory: _Memory, rank: int) -> None:
        self.rank = rank
        """The master is rank 0."""
        self.state: dict[Any, Any] = memory.setdefault("state", {})
        """Whatever this worker keeps from one task or kernel to the next, such as a simulator."""
        self._details: dict[str, Any] = {}

    def _detail(self, name: str, owner: str) -> Any:
        if name not in self._details:
            raise Error(f"a Worker has `{name}` only inside a {owner}, until that returns")
        return self._details[name]

    @property
    def team_size(self) -> int:
        """In a task: the workers of all hosts."""
        return int(self._detail("team_size", "task"))

    @property
    def first_row(self) -> int:
        """In a kernel: the position of this micro-batch in the whole batch."""
        return int(self._detail("first_row", "kernel"))

    def get(self, variable: str) -> Array:
        """In a task: returns a copy of this worker's value of the variable with that name."""
        return np.asarray(self._detail("get", "task")(variable))

    def set(self, variable: str, value: ArrayLike) -> None:
        """In a task: sets that value, if the task then succeeds on every worker."""
        self._detail("set", "task")(variable, value)


_running: ContextVar[Worker | None] = ContextVar("running", default=None)


def this_worker() -> Worker:
    """Returns the worker that is running this kernel or task."""
    if (worker := _running.get()) is None:
        raise Error("this_worker() works only inside a kernel or a task")
    return worker


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not getattr(stream, "closed", False):
            stream.flush()


def forget(memory: _Memory) -> None:
    """Lets go of what a team kept. Whatever is listed under "closing" is called first."""
    try:
        for finish in memory.get("closing", ()):
            finish()
    finally:
        memory.get("state", {}).clear()
        memory.clear()


def _interrupt(*_: Any) -> None:
    if _running.get() is not None:
        raise KeyboardInterrupt


def _prepare_worker() -> None:
    """This comes after tutti has set the worker's signals up, and so stands in front of that."""
    faulthandler.enable()
    signal.signal(signal.SIGURG, _interrupt)  # The master sends this at Ctrl-C.
    signal.signal(signal.SIGINT, lambda *_: None)  # A subprocess would inherit SIG_IGN.


def _describe(error: BaseException) -> str:
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename == __file__:
        trace = trace.tb_next
    text = "".join(traceback.format_exception(type(error), error, trace)).rstrip()
    data, half = text.encode(errors="replace"), _LONGEST_TRACEBACK // 2
    if len(data) > _LONGEST_TRACEBACK:
        data = data[:half] + b"\n  [...]\n" + data[-half:]
    return data.decode(errors="replace")


def _run(
    memory: _Memory | None,
    rank: int,
    details: dict[str, Any],
    body: Callable[[Worker, _Memory], _Result],
) -> _Result:
    if memory is None:
        memory = workers_memory
        if not memory:
            _prepare_worker()
    worker = Worker(memory, rank)
    worker._details = details
    token = _running.set(worker)
    try:
        return body(worker, memory)
    except BaseException as error:
        raise Error(_describe(error)) from None
    finally:
        details.clear()  # Its functions refer to the stack of the C++ that called us.
        _running.reset(token)
        if memory is workers_memory:
            flush_output()


def run_task(
    memory: _Memory | None,
    packed: bytes,
    get: Callable[[str], Array],
    put: Callable[[str, ArrayLike], None],
    rank: int,
    team_size: int,
) -> bytes:
    def body(worker: Worker, memory: _Memory) -> bytes:
        function, arguments, keywords = _pickles.load_call(packed, memory is workers_memory)
        return _pickles.dump_result(function(worker, *arguments, **keywords))

    return _run(memory, rank, {"get": get, "set": put, "team_size": team_size}, body)


def run_kernel(
    memory: _Memory | None,
    header: bytes,
    packed: Callable[[], bytes],
    input_at: Callable[[int], Array],
    output_at: Callable[[int], Array],
    rank: int,
    first_row: int,
) -> None:
    number, inputs, outputs = KERNEL_HEADER.unpack(header)

    def body(_: Worker, memory: _Memory) -> None:
        kernels = memory.setdefault("kernels", {})
        if number not in kernels:
            (kernels[number],) = _pickles.load_call(packed(), memory is workers_memory)
        results = kernels[number](*map(input_at, range(inputs)))
        if outputs == 1 and not (isinstance(results, tuple) and len(results) == 1):
            results = (results,)
        if not isinstance(results, (tuple, list)) or len(results) != outputs:
            raise Error(f"the kernel must return a tuple of {outputs} arrays")
        for index, result in enumerate(results):
            _store(index, np.asarray(result), output_at(index))

    _run(memory, rank, {"first_row": first_row}, body)


def _store(index: int, result: Array, output: Array) -> None:
    """A result may have any dtype that loses nothing but precision."""
    is_number = result.dtype.kind in "biuf" or result.dtype == BFLOAT16
    fits = is_number and result.shape == output.shape
    if fits:
        with np.errstate(invalid="ignore"):
            output[...] = result
    if not fits or (output.dtype.kind in "biu" and not np.array_equal(output, result)):
        raise Error(
            f"output {index} is declared as {output.dtype}{list(output.shape)}, which does "
            f"not hold the {result.dtype}{list(result.shape)} that the kernel returned"
        )
