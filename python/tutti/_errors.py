"""The exceptions. The extension turns those of C++ into these."""

import re
import threading


class Error(Exception):
    """Any failure of tutti's. The message names the cause and, where there is one, the fix."""

    __module__ = "tutti"


class _ErrorOnRank(Error):
    def __init__(self, message: str, rank: int = 0) -> None:
        super().__init__(message)
        self.rank = rank


class WorkerError(_ErrorOnRank):
    """A kernel, task or op failed on the worker `rank`. Nothing changed, and the team is usable."""

    __module__ = "tutti"


class WorkerLost(_ErrorOnRank):
    """The worker `rank` died or timed out. Every call raises this until Team.restart."""

    __module__ = "tutti"


class Cancelled(Error):
    """The call's CancelToken was cancelled. Nothing changed, and the team is usable."""

    __module__ = "tutti"


def from_cpp(is_exiting: bool, kind: str, message: str, *details: int) -> BaseException:
    """Returns what to raise for one of C++'s exceptions."""
    if is_exiting and threading.current_thread().daemon:
        return SystemExit()  # Its team was closed under it, and this ends it quietly.
    error: Error = globals()[kind](re.sub(r"\b(tutti|Team|Module)::", r"\1.", message), *details)
    return error
