"""Finds the line of the user's program that an op is built for. Errors and the profile cite it."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

from . import _notebook

_PACKAGE = os.path.dirname(__file__) + os.sep


class Line(NamedTuple):
    file: str
    number: int
    branch: str = ""  # The part of a model, such as "blocks.0.fc1".

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


_cited: ContextVar[Line | None] = ContextVar("cited", default=None)


def users_line() -> Line:
    """Returns what `citing` was given, or else the innermost line outside this package."""
    if (line := _cited.get()) is not None:
        return line
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    if frame is None:
        return Line("", 0)
    return line_of(frame)


def line_of(frame: FrameType, branch: str = "") -> Line:
    file = _notebook.name_of_cell(frame.f_code.co_filename)
    return Line(file.encode(errors="replace").decode(), frame.f_lineno or 0, branch)


@contextlib.contextmanager
def citing(line: Line | None) -> Iterator[None]:
    """Makes the ops in this block cite a line that is not on the stack."""
    token = _cited.set(line)
    try:
        yield
    finally:
        _cited.reset(token)
