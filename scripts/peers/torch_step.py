"""PyTorch's training step, set up as someone who wants speed would set it up."""

from argparse import Namespace
from functools import partial
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn, optim

import data
import models
import process

OPTIMIZERS = {
    "sgd": partial(optim.SGD, foreach=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": partial(optim.Adagrad, fused=True),
    "adam": partial(optim.Adam, fused=True),
    "adadelta": partial(optim.Adadelta, foreach=True),
    "rmsprop": partial(optim.RMSprop, foreach=True),
}


class Objective(nn.Module):
    """Mean loss over one worker's rows."""

    def __init__(self, model: nn.Module, aux_weight: float) -> None:
        super().__init__()
        self.model, self.aux_weight = model, aux_weight

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        loss = F.cross_entropy(self.model(x), y)
        return loss + self.aux_weight * self.model.head.balance_loss if self.aux_weight else loss


def weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items()
            if not name.endswith("num_batches_tracked")}


def make_model(args: Namespace, train: data.Split) -> nn.Module:
    """The model on the CPU, so that workers can still be forked."""
    if (args.model == "seq_lstm") != (train.x.dtype.kind == "i"):
        raise ValueError("seq_lstm takes integer tokens; every other model takes floats or bytes")
    torch.manual_seed(args.seed)
    model = models.build(args.model, train.x.shape[1:], train.classes, args.experts, args.top_k)
    model.to(getattr(torch, args.dtype))
    if args.init:
        with np.load(args.init) as arrays:
            saved = {name: torch.from_numpy(array) for name, array in arrays.items()}
        wanted = {name: tensor.shape for name, tensor in weights(model).items()}
        if {name: tensor.shape for name, tensor in saved.items()} != wanted:
            raise ValueError(f"{args.init} does not hold the tensors of {args.model}")
        model.load_state_dict(saved, strict=False)
    if args.no_dropout:
        models.disable_randomness(model)
    return model.to(memory_format=torch.channels_last)


def as_input(x: Tensor, args: Namespace) -> Tensor:
    return x.to(getattr(torch, args.dtype)) if x.is_floating_point() else x


class Stepper:
    """One worker's training. The whole data set lies on its device."""

    def __init__(self, rank: int, args: Namespace, model: nn.Module, train: data.Split) -> None:
        torch.set_num_threads(args.threads)
        torch.manual_seed(args.seed + 1 + rank)
        process.keep_freed_memory()
        on_gpu = args.device == "cuda"
        if on_gpu:
            torch.cuda.set_device(rank)
            torch.backends.cudnn.benchmark = True
        model.to(args.device)
        self.args = args
        self.objective = Objective(model, args.aux_weight if args.model == "moe" else 0.0)
        if args.workers > 1:
            self.objective = nn.parallel.DistributedDataParallel(
                self.objective, gradient_as_bucket_view=True, broadcast_buffers=False)
        self.optimizer = OPTIMIZERS[args.opt](model.parameters(), lr=args.learning_rate)
        self.update = self.optimizer.step
        if args.compile:
            # This mode replays CUDA graphs, as tutti does.
            self.objective.compile(mode="reduce-overhead" if on_gpu else None)
            if args.opt in ("adadelta", "rmsprop"):  # These have no fused kernel.
                self.update = torch.compile(self.update)

        self.low, self.high = (args.batch_size * r // args.workers for r in (rank, rank + 1))
        self.share = (self.high - self.low) / args.batch_size
        # DDP averages gradients; this seed corrects for uneven shards and for a summed loss.
        summed = args.batch_size if args.model == "seq_lstm" else 1
        self.seed = torch.tensor(self.share * args.workers * summed,
                                 dtype=getattr(torch, args.dtype), device=args.device)
        self.samples = [torch.from_numpy(array).to(args.device) for array in (train.x, train.y)]
        self.order_rows(shuffle=not args.no_shuffle)

    def order_rows(self, shuffle: bool) -> None:
        self.shuffle = shuffle
        count = len(self.samples[1])
        self.order = data.batches(count, self.args.batch_size, shuffle, self.args.seed)

    def take(self, steps: int) -> list[float]:
        """This worker's part of each step's loss. Only the end waits for a GPU."""
        torch.backends.cudnn.allow_tf32 = self.args.allow_tf32
        torch.backends.cuda.matmul.allow_tf32 = self.args.allow_tf32
        losses = [self._step(batch[self.low:self.high]) for batch in islice(self.order, steps)]
        return [loss * self.share for loss in torch.stack(losses).tolist()] if losses else []

    def _step(self, rows: data.Array) -> Tensor:
        if not self.shuffle:
            x, y = (tensor[rows[0]:rows[0] + len(rows)] for tensor in self.samples)
        else:
            index = torch.from_numpy(rows).to(self.args.device, non_blocking=True)
            x, y = (tensor.index_select(0, index) for tensor in self.samples)
        self.optimizer.zero_grad()
        loss = self.objective(as_input(x, self.args), y)
        loss.backward(self.seed)
        self.update()
        return loss.detach().clone()  # A CUDA graph writes the next loss in the same place.
