"""Loops that the compiler fuses only in float32, and only along rows of some length.

Values are compared with NumPy's, and gradients with those of the same graph in float64.
"""

import numpy as np
import pytest
import tutti as tt
from numpy.testing import assert_allclose

# Each keeps the shape [rows, 4, 48], and is written for both NumPy and tutti.
STEPS = [
    lambda xp, x, y: x - x.max(2, keepdims=True),
    lambda xp, x, y: x / xp.sqrt((x * x).mean(2, keepdims=True) + 1),
    lambda xp, x, y: xp.exp(xp.tanh(x)) / xp.exp(xp.tanh(y)).sum(2, keepdims=True),
    lambda xp, x, y: x - y.mean((1, 2), keepdims=True),
    lambda xp, x, y: x * y.mean(1, keepdims=True),
    lambda xp, x, y: x.mean(0) + (x * y).mean(0) - y,
    lambda xp, x, y: x.reshape(-1, 48, 4).transpose(0, 2, 1) + y,
    lambda xp, x, y: x.reshape(-1, 4, 2, 24)[:, :, ::-1].reshape(-1, 4, 48),
    lambda xp, x, y: x[:, 1:2] * xp.tanh(y[:, :, 5:6]) + y,
    lambda xp, x, y: xp.tanh(x * y) + x.mean(),
]


def chain(xp, x, seed):
    random, values = np.random.default_rng(seed), [x]
    for _ in range(6):
        step, other = STEPS[random.integers(len(STEPS))], values[random.integers(len(values))]
        values.append(step(xp, values[-1], other))
    return values[-1]


def results(team, build, given, **options):
    """Returns the value and the gradients."""
    inputs = [
        tt.input(f"x{at}", each.dtype, [tt.rows, *each.shape[1:]]) for at, each in enumerate(given)
    ]
    y = build(*inputs)
    return team.function(inputs, [y, *tt.grad((y * y).sum(), inputs)])(*given, **options)


@pytest.mark.parametrize("seed", range(40))
def test_chains_of_views_and_reductions(team, seed):
    x = np.random.default_rng(seed).normal(size=(7, 4, 48)).astype(np.float32)
    narrow, wide = (
        results(team, lambda x: chain(tt, x, seed), [given]) for given in (x, x.astype(float))
    )
    for got, wanted in zip(narrow, [chain(np, x.astype(float), seed), wide[1]], strict=True):
        assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max())


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_blocks_drops_the_same_weights_on_any_team(causal):
    random = np.random.default_rng(0)
    given = [random.normal(size=(5, heads, 70, 8)).astype(np.float32) for heads in (4, 2, 2)]
    mask = tt.constant(random.random((70, 70)) < 0.7)

    def run(workers, dtype, **options):
        def attend(q, k, v):
            return tt.attention(q, k, v, mask=mask, causal=causal, dropout=0.25)

        with tt.fork(workers, device="cpu", seed=1) as team:
            return results(team, attend, [each.astype(dtype) for each in given], **options)

    for got, wanted in zip(run(3, np.float32, slices=2), run(1, float), strict=True):
        assert_allclose(got, wanted, atol=1e-5)
