"""The exceptions. The extension turns those of C++ into these."""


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
