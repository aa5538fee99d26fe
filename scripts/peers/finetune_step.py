"""Times AdamW steps of a well-known model at its real size, and prints one line of JSON.

The weights are random, so nothing is downloaded. Every runner gets the same module and batches.
scripts/finetune.py runs this for each model and runner, and makes the table.
"""

import argparse
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import process
import torch
import torch.distributed as dist
from finetune_models import CASES, Batch
from torch import Tensor, nn

Step = Callable[[Batch], Any]


def loss_of(model: Callable[..., Any], batch: Batch) -> Tensor:
    return model(**batch)["loss"]


def torch_step(model: nn.Module, options: argparse.Namespace) -> Step:
    torch.backends.cudnn.allow_tf32 = False  # By default PyTorch's f32 convolutions are not f32.
    model.to(options.device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward: Any = model
    if options.runner == "compile":
        # Otherwise the backward pass is compiled while the activations fill the GPU.
        torch._functorch.config.force_non_lazy_backward_lowering = options.wait
        forward = torch.compile(model)
    if options.runner == "ddp":
        forward = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, broadcast_buffers=False
        )

    def step(batch: Batch) -> Tensor:
        batch = {name: value.to(options.device) for name, value in batch.items()}
        if "images" in batch:
            batch["images"] = batch["images"].contiguous(memory_format=torch.channels_last)
        optimizer.zero_grad()
        with torch.autocast(options.device, torch.bfloat16, enabled=options.bf16):
            loss = loss_of(forward, batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def tutti_step(model: nn.Module, options: argparse.Namespace) -> tuple[Step, list[int]]:
    """Also returns the other processes of the team, with its supervisor."""
    import tutti.torch  # type: ignore[import]

    team = tutti.fork(
        workers=options.cores if options.device == "cpu" else 1, device=options.device
    )
    step = tutti.torch.trainer(
        team,
        model,
        torch.optim.AdamW(model.parameters(), 1e-4),
        loss=loss_of,
        autocast=torch.bfloat16 if options.bf16 else None,
    )
    return step, list({*team.pids, *map(parent_of, team.pids[1:])} - {os.getpid()})


def fork_ranks(count: int) -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rank = next((child for child in range(1, count) if os.fork() == 0), 0)
    process.settle(rank, count)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=count)
    return rank


def pss_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("\nPPid:")[1].split()[0])


def gpu_mb() -> float:
    """What all processes together hold on the GPU."""
    free, total = torch.cuda.mem_get_info()
    return float(total - free) / 2**20


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("case", choices=CASES)
    add("runner", choices=["eager", "compile", "ddp", "tutti"])
    add("--bf16", action="store_true", help="autocast")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--cores", type=int, default=len(os.sched_getaffinity(0)))
    add("--scale", type=int, default=1, help="multiplies the batch, for GPUs")
    add("--steps", type=int, default=4)
    add(
        "--wait",
        action="store_true",
        help="compile, print an empty line, and wait for one before timing anything",
    )
    return parser.parse_args()


def main() -> None:
    options = parse()
    if options.runner != "tutti":
        process.keep_freed_memory()
    rank = fork_ranks(options.cores) if options.runner == "ddp" else 0
    torch.set_num_threads(1 if options.runner == "ddp" else options.cores)
    torch.manual_seed(0)
    model, small = CASES[options.case]()
    model.train()
    batch = {name: torch.cat([value] * options.scale) for name, value in small.items()}
    rows = len(batch["labels"])
    step, others = (
        tutti_step(model, options)
        if options.runner == "tutti"
        else (torch_step(model, options), [])
    )
    if options.runner == "ddp":
        batch = {name: value.chunk(options.cores)[rank] for name, value in batch.items()}
    if options.wait:
        # Only torch.compile needs the real shapes for this. The others leave the GPU's memory free.
        float(step(batch if options.runner == "compile" else small))
        torch.cuda.empty_cache()
        print(flush=True)
        sys.stdin.readline()

    losses, seconds, startup = [float(step(batch))], [], process.age_s()
    for _ in range(options.steps):
        start = time.perf_counter()
        losses.append(float(step(batch)))
        seconds.append(time.perf_counter() - start)
    memory = torch.tensor(process.peak_pss_mb() + sum(map(pss_mb, others)))
    if options.runner == "ddp":
        dist.all_reduce(memory)
    report = {
        "rows": rows,
        "samples_per_s": rows / min(seconds),
        "startup_s": startup,
        "peak_pss_mb": round(memory.item()),
        "losses": losses,
    }
    if options.device == "cuda":
        report["gpu_mb"] = round(gpu_mb())
    if rank == 0:
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
