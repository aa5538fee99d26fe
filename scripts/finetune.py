#!/usr/bin/env python3
"""Fine-tunes six real models under PyTorch and under tutti.torch, and prints tables in Markdown.

Run it with a Python that has tutti, torch, transformers and timm. Each measurement is a process of
scripts/peers/finetune_step.py, and only one is timed at a time. torch.compile starts with empty caches.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

# For each model, the multiple of its batch for CPUs that keeps a large GPU busy.
SCALES = {
    "distilgpt2": 32,
    "smollm": 16,
    "distilbert": 32,
    "vit_small": 32,
    "resnet50": 16,
    "efficientnet_b0": 8,
}
Report = dict[str, Any]
Reports = dict[str, dict[str, Report]]  # By model, and runner.


def start(
    case: str, runner: str, options: argparse.Namespace, cache: str
) -> "subprocess.Popen[str]":
    on_gpu = options.device == "cuda"
    command = [
        sys.executable,
        str(Path(__file__).parent / "peers" / "finetune_step.py"),
        case,
        runner,
        "--device",
        options.device,
        "--steps",
        str(options.steps),
        *["--bf16"] * options.bf16,
        *["--wait", "--scale", str(SCALES.get(case, 1))] * on_gpu,
    ]
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/{case}"},
    )


def finish(case: str, runner: str, process: "subprocess.Popen[str]") -> Report:
    output = process.communicate("\n")[0]
    report: Report = json.loads(output.splitlines()[-1]) if process.returncode == 0 else {}
    print(case, runner, report or "failed", file=sys.stderr, flush=True)
    return report


def gpu_mb() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(query, text=True).split()[0])


def measure(options: argparse.Namespace, cache: str) -> Reports:
    jobs = [(case, runner) for case in options.models for runner in options.runners]
    reports: Reports = {case: {} for case in options.models}
    if options.device == "cpu":
        for case, runner in jobs:
            reports[case][runner] = finish(case, runner, start(case, runner, options, cache))
        return reports
    # A GPU's host has cores to spare, so all compile side by side, and then wait for their turn.
    processes = [start(case, runner, options, cache) for case, runner in jobs]
    for process in processes:
        assert process.stdout
        process.stdout.readline()
    for (case, runner), process in zip(jobs, processes):
        if report := finish(case, runner, process):
            report["gpu_mb"] -= gpu_mb()  # What the others still hold.
        reports[case][runner] = report
    return reports


def print_table(
    reports: Reports, title: str, key: str, best: Callable[[list[float]], float]
) -> None:
    runners = list(next(iter(reports.values())))
    print(
        f"\n| {title} | {' | '.join(runners)} | tutti / best |\n|---|{'--:|' * (len(runners) + 1)}"
    )
    ratios = []
    for case, by_runner in reports.items():
        values = {runner: report[key] for runner, report in by_runner.items() if report}
        peers = [value for runner, value in values.items() if runner != "tutti"]
        cells = [
            f"{values[each]:,.{0 if values[each] >= 100 else 2}f}" if each in values else "failed"
            for each in runners
        ]
        if compared := bool(peers and "tutti" in values):
            ratios.append(values["tutti"] / best(peers))
        print(f"| {case} | {' | '.join(cells)} | {f'{ratios[-1]:.2f}' if compared else ''} |")
    if ratios:
        print(f"| geometric mean |{' |' * len(runners)} {statistics.geometric_mean(ratios):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SCALES), help=", ".join(SCALES))
    parser.add_argument("--runners", nargs="+", choices=["eager", "compile", "ddp", "tutti"])
    parser.add_argument("--bf16", action="store_true", help="autocast")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--steps", type=int, default=4, help="the fastest of these counts")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    options.runners = options.runners or ["eager", "compile", *["ddp"] * (not on_gpu), "tutti"]
    with tempfile.TemporaryDirectory() as cache:
        reports = measure(options, cache)
    print_table(reports, "Samples/s", "samples_per_s", max)
    print_table(reports, "Peak MiB", "gpu_mb" if on_gpu else "peak_pss_mb", min)
    if not on_gpu:
        print_table(reports, "Seconds to the first step's end", "startup_s", min)
    sys.exit(not all(report for by_runner in reports.values() for report in by_runner.values()))


if __name__ == "__main__":
    main()
