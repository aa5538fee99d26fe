"""Runs PyTorch's own op samples through tutti.torch.function, and compares values and gradients.

Usage: op_samples.py [--samples N] [--part I/N] [NAME...]

The samples are read from the installed PyTorch. An entry is `right` if all the samples tried are,
`refused` if tutti raised Error for one, and `wrong` otherwise. Those whose results are random or
undefined are left out.
"""

import argparse
import random
import sys
import unittest.mock
import warnings
from collections import Counter

import torch
import tutti
import tutti.torch
from torch.testing._internal import common_methods_invocations as definitions
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

UNDEFINED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
    "as_strided.partial_views",
}
ENTRIES = {
    op.full_name: op
    for op in definitions.op_db
    if torch.float32 in op.supported_dtypes("cpu")
    and op.full_name not in UNDEFINED
    and not op.name.startswith("jiterator")
}  # Those need a GPU.


def evaluate(run, call, dtype=torch.float32):
    """Returns the results and the gradients of a weighted sum of them, on copies of the inputs."""

    def fresh(x):
        copy = (
            x.detach().to(dtype)
            if x.dtype == torch.float32 and dtype != x.dtype
            else x.detach().clone()
        )
        return copy.requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, fresh, call)
    results = tree_leaves(run(*args, **kwargs))
    inputs = [
        x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.requires_grad
    ]
    floats = [
        y
        for y in results
        if isinstance(y, torch.Tensor) and y.is_floating_point() and y.requires_grad
    ]
    if not inputs:
        return results, []
    seeds = [
        torch.rand(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype) + 0.5
        for y in floats
    ]
    gradients = (
        torch.autograd.grad(floats, inputs, seeds, allow_unused=True)
        if floats
        else [None] * len(inputs)
    )
    return results, [
        torch.zeros_like(x) if g is None else g.to_dense() for x, g in zip(inputs, gradients)
    ]


def difference(got, wanted, exact):
    """A float is right if it is near PyTorch's in float32 or in float64. `exact` may be None."""
    if len(got) != len(wanted):
        return f"{len(got)} results for {len(wanted)}"
    for at, (ours, theirs) in enumerate(zip(got, wanted)):
        if not isinstance(theirs, torch.Tensor):
            if tree_map(repr, ours) != tree_map(repr, theirs):
                return f"result {at} is {ours!r}, not {theirs!r}"
            continue
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"result {at} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
        near = ours == theirs
        if theirs.is_floating_point() and theirs.numel():
            atol = 1e-5 * max(1, float(theirs.detach().nan_to_num(0, 0, 0).abs().max()))
            for reference in [theirs] + ([exact[at].to(theirs.dtype)] if exact else []):
                near |= torch.isclose(ours, reference, rtol=1e-4, atol=atol, equal_nan=True)
        if not near.all():
            return f"result {at} has {ours[~near][0].item()} for {theirs[~near][0].item()}"
    return None


def samples_of(op, count):
    torch.manual_seed(0)
    differentiable = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=differentiable))
    return random.Random(0).sample(samples, min(count, len(samples)))


# PyTorch's tests hide an op's randomness by seeding it.
@unittest.mock.patch.object(
    definitions, "wrapper_set_seed", lambda op, *args, **kwargs: op(*args, **kwargs)
)
def judge(team, op, count):
    """Returns the verdict, and what it rests on."""
    verdict = "right", ""
    for sample in samples_of(op, count):
        call = (sample.input, *sample.args), sample.kwargs
        state = torch.get_rng_state()
        wanted = evaluate(op.op, call)
        if not torch.equal(state, torch.get_rng_state()):
            return "random", ""
        try:
            got = evaluate(tutti.torch.function(team, op.op), call)
        except tutti.Error as error:
            verdict = "refused", " ".join(str(error).split())
            break
        try:
            exact = evaluate(op.op, call, torch.float64)
        except RuntimeError:  # Some of its arguments are made in float32.
            exact = None, None
        for kind, *compared in zip(("value", "gradient"), got, wanted, exact):
            if found := difference(*compared):
                return "wrong", f"{kind}: {found}, on {sample.summary()}"
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=1000, help="the most for each entry")
    parser.add_argument("--part", default="1/1", help="to share the entries among several runs")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts = Counter()
    with tutti.fork(3) as team:
        for name in (options.names or list(ENTRIES))[part - 1 :: parts]:
            try:
                verdict, reason = judge(team, ENTRIES[name], options.samples)
            except Exception as error:
                verdict, reason = "wrong", f"{type(error).__name__}: {' '.join(str(error).split())}"
            counts[verdict] += 1
            print(f"{verdict} {name} {reason}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
