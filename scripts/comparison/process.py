"""Running the programs that are measured."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from typing import Any

PATIENCE_S = 900


class Failure(Exception):
    """Something that the user can put right; its text says what."""


def output_of(command: list[str]) -> str:
    """What the command prints. None of its processes is left to disturb the next run."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE, text=True, errors="replace",
                          start_new_session=True) as process:
        try:
            out, err = process.communicate(timeout=PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"`{shlex.join(command)}` did not end in {PATIENCE_S} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode != 0:
        raise Failure(f"`{shlex.join(command)}` failed with status {process.returncode}:\n"
                      f"{err.strip()}".strip())
    return out


def json_of(command: list[str]) -> Any:
    """The JSON on the last line that the command prints."""
    last = output_of(command).strip().rpartition("\n")[2]
    try:
        return json.loads(last)
    except ValueError:
        raise Failure(f"`{shlex.join(command)}` printed no JSON on its last line") from None
