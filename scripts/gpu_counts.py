"""Prints what a bf16 step asks of each of 8 GPUs, as JSON. scripts/gpu-check --counts runs it.

test/cuda/counts.cpp takes the counts from the stand-in. This adds how wide the generated kernels'
loads are, which it reads from the PTX that the real NVRTC makes of them.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

RANKS = 8


def ptx_of(nvrtc: ctypes.CDLL, source: str) -> str:
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [b"--gpu-architecture=compute_90", b"--std=c++17", b"--fmad=false"]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"tutti.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * 3)(*options)):
        sys.exit(f"NVRTC cannot compile this:\n{source}")
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetPTX(program, text)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return text.value.decode()


def narrowest_loads(ptx: str) -> dict[int, int]:
    """By the index of a parameter: the bits of the narrowest load whose address comes from it."""
    origins: dict[str, set[int]] = defaultdict(set)
    for register, index in re.findall(r"ld\.param\.\w64\s+(%rd\d+), \[\w+_param_(\d+)\]", ptx):
        origins[register].add(int(index))
    moves = re.findall(r"(?:add|sub|mad|mov|cvta|selp)\.[\w.]+\s+(%rd\d+), (.*);", ptx)
    for _ in range(3):  # A loop carries an address back to an earlier line.
        for register, operands in moves:
            origins[register].update(*(origins[each] for each in re.findall(r"%rd\d+", operands)))
    widths: dict[int, int] = {}
    loads = re.findall(r"ld\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)\s.*\[(%rd\d+)", ptx)
    copies = re.findall(r"cp\.async\.\S+ \[%r\d+\], \[(%rd\d+)\], (\d+)", ptx)
    loads += [(size, "8", register) for register, size in copies]
    for count, bits, register in loads:
        for index in origins[register]:
            widths[index] = min(widths.get(index, 128), int(count or 1) * int(bits))
    return widths


def wide_load_share(nvrtc: ctypes.CDLL, prelude: str, kernels: list[dict[str, Any]]) -> float:
    # A kernel also has code for buffers that are not aligned, as a workspace's always are.
    aligned = prelude.replace("return u64(at) % alignof(Pack<T, N>) == 0;", "return true;")
    assert aligned != prelude
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        compiled = pool.map(lambda kernel: ptx_of(nvrtc, aligned + kernel["source"]), kernels)
    wide = total = 0.0
    for kernel, ptx in zip(kernels, compiled):
        widths = narrowest_loads(ptx)
        for index, size in kernel["reads"]:
            total += size
            wide += size * (widths.get(index) == 128)
    return wide / total


def counts_of(build: Path, model: str, nvrtc: ctypes.CDLL) -> dict[str, Any]:
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": str(build / "test/cuda/stand_in"),
        "TUTTI_PLUGIN_PATH": str(build),
        "TUTTI_CACHE_DIR": str(build / "test/cuda/cache/plugin"),
        "TUTTI_STAND_IN_ARCH": "90",
        "TUTTI_STAND_IN_GPUS": str(RANKS),
        "TUTTI_STAND_IN_ONLY_COUNTS": "1",
        "TUTTI_STRICT": "1",
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    command = [str(build / "test/cuda/cuda_counts"), model, str(RANKS)]
    counts: dict[str, Any] = json.loads(subprocess.check_output(command, env=environment))
    counts["wide_load_share"] = wide_load_share(nvrtc, counts.pop("prelude"), counts.pop("kernels"))
    return {name: round(value, 3) for name, value in counts.items()}


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    library = re.search(r"CUDA_nvrtc_LIBRARY:\w+=(.*)", (build / "CMakeCache.txt").read_text())
    assert library
    nvrtc = ctypes.CDLL(library[1])
    print(
        json.dumps({each: counts_of(build, each, nvrtc) for each in ("gpt2", "resnet50")}, indent=2)
    )


if __name__ == "__main__":
    main()
