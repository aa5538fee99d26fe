#!/usr/bin/env python3
"""Checks that each header compiles alone, which a unity build with a precompiled header hides.

usage: check_headers.py BUILD_FOLDER HEADER...

A header is parsed with the include paths and macros of the targets in its nearest CMakeLists.txt,
as compile_commands.json gives them. It is skipped if that file builds nothing in this
configuration, as device/cuda does without the CUDA Toolkit.
"""

import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def commands_by_folder(build: Path) -> dict[Path, list[str]]:
    """Maps each source folder with targets to their compiler, include paths and macros."""
    commands: dict[Path, list[str]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        output = Path(entry["directory"], words[words.index("-o") + 1]).resolve()
        folder = ROOT.joinpath(str(output.relative_to(build)).partition("CMakeFiles")[0])
        command = commands[folder]
        if not command:
            command.append(words[0])
        command += [w for w in words if w.startswith(("-I", "-isystem", "-D")) and w not in command]
    # The top folder has no sources of its own. Its headers, such as include/, get no extras.
    commands[ROOT] = commands[ROOT / "core"]
    return commands


def is_highway_part(header: Path) -> bool:
    """Highway compiles a file once for each vector width, so its parts can include nothing."""
    return ROOT / "device/cpu" in header.parents and "#pragma once" not in header.read_text()


def errors_in(header: Path, commands: dict[Path, list[str]]) -> str:
    folder = next(f for f in header.parents if (f / "CMakeLists.txt").exists())
    if is_highway_part(header):
        return ""
    if folder not in commands:
        print(f"Skipped {header}: nothing in its folder is built.")
        return ""
    command = [*commands[folder], "-std=c++20", "-fsyntax-only", "-w", "-x", "c++", str(header)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"{header} does not compile alone:\n{result.stderr}" if result.returncode else ""


def main(build: str, *headers: str) -> int:
    commands = commands_by_folder(Path(build).resolve())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        errors = "".join(pool.map(lambda h: errors_in(Path(h).resolve(), commands), headers))
    sys.stderr.write(errors)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
