"""Operators, methods, ops and indexing, each against NumPy."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import tutti as tt

XS = np.random.default_rng(0).uniform(0.1, 0.9, (5, 4, 3))


def check(team, ours, theirs=None, value=XS):
    x = tt.input("x", value.dtype, (tt.rows, *value.shape[1:]))
    got, wanted = team.function([x], ours(x))(value), np.asarray((theirs or ours)(value))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "1 - x / 3 * -x + 2 ** x - abs(+x) ** 2",
        "3 / x",
        "x @ XS[0].T",
        "XS[0].T @ x",
        "XS[0] * x",
        "np.float64(2) * x",
        "(x > 0.5) & ~(x >= 0.7) | (x < 0.2) ^ (x <= 0.3)",
        "(x == x) != (0.5 < x)",
        "(x * 20).astype(np.int64) // 3 % 2",
        "x.sum() / x.shape[0]",
        "x.size - x.sum(0)",
        "x.mean((0, 2), keepdims=True)",
        "x.prod(keepdims=True)",
        "x.std(0)",
        "x.var()",
        "x.min(-1)",
        "(x > 0.2).all(1)",
        "(x > 0.8).any()",
        "x.argmax()",
        "x.argmin(1)",
        "x.cumsum()",
        "x.cumprod(2)",
        "x.argsort()",
        "x.T",
        "x.swapaxes(1, -1)",
        "x.transpose(2, 0, 1)",
        "x.transpose((1, 0, 2))",
        "x.reshape(-1, 6)",
        "x.reshape((x.shape[0], -1))",
        "x.flatten()",
        "x[:, :1].squeeze(1)",
        "x.clip(0.3, 0.6)",
        "x.clip(None, 0.6)",
        "x.clip(0.3)",
        "x.take([2, 0], 1)",
        "x * [1, 2, 3]",
        "x[:, :1, None].squeeze()",
        "sum(part for part in x.sum(0))",
        "x[1]",
        "x[-1]",
        "x[1:]",
        "x[::-1]",
        "x[:, -1]",
        "x[..., 0]",
        "x[:, None, ..., None]",
        "x[()]",
        "x[:, 1:9, ::2]",
        "x[:, -2::-1]",
        "x[[3, -1]]",
        "x[:, [0, 0, -2]]",
        "x[:, []]",
        "x[0, :, [1, 2]]",
        "x[:, 1, [1, 2]]",
        "x[[0, 1], :, [1, 2]]",
        "x[:, [[0], [3]], [1, 2]]",
        "x[:, XS[0] > 0.5]",
        "x[:, None, [True, False, True, False]]",
        "x[2, np.int64(1), -3]",
        "x[..., [1], None]",
        "x[:, [1], None, [0, 2]]",
        "x[:, [1, 2], ..., [0, 2]]",
        "x.sum(0)[x.sum(2).argmax(1)]",
    ],
)
def test_an_expression_means_what_it_does_in_numpy(team, text):
    check(team, lambda x: eval(text, {"x": x, "np": np, "XS": XS}))


UNARY = {
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "atanh": np.arctanh,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "silu": lambda x: x / (1 + np.exp(-x)),
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc", "lgamma")},
    **{
        name: getattr(np, name)
        for name in "abs sign square isnan isinf isfinite floor ceil round trunc sqrt cbrt exp exp2 expm1 log "
        "log1p log2 log10 sin cos tan sinh cosh tanh zeros_like ones_like sort".split()
    },
}


@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_array(team, name):
    check(team, getattr(tt, name), UNARY[name])


@pytest.mark.parametrize(
    "text",
    [
        "maximum(x, 0.5)",
        "minimum(0.5, x)",
        "fmod(x, 0.3)",
        "hypot(x, 2)",
        "copysign(x, -1)",
        "where(x > 0.5, x, 0)",
        "concatenate([x, x], 1)",
        "stack((x, x), -1)",
        "split(x, 2, 1)[1]",
        "split(x, [1, 3], 1)[1]",
        "flip(x, (1, 2))",
        "roll(x, 1, 1)",
        "tile(x, (2, 1))",
        "tril(x, -1)",
        "triu(x)",
        "expand_dims(x, 1)",
        "einsum('nij,nkj->nik', x, x)",
        "pad(x, 1)",
        "pad(x, (0, 2))",
        "pad(x, [(0, 0), (1, 2), (2, 0)], 'reflect')",
        "pad(x, [(0, 0), (1, 2), (2, 0)], 'edge')",
        "take_along_axis(x, x.argsort(1), 1)",
        "broadcast_to(x[:, :1], x.shape)",
    ],
)
def test_a_function_takes_numpys_arguments(team, text):
    check(team, *(lambda x, m=module: eval("m." + text, {"x": x, "m": m}) for module in (tt, np)))


def test_every_op_of_the_header_is_bound_and_documented():
    header = (Path(__file__).parents[2] / "include/tutti/ops.hpp").read_text()
    names = set(re.findall(r"^\S+ (\w+)\(", header, re.MULTILINE))
    assert len(names) > 130 and not names - set(dir(tt))
    for module in (tt, tt.nn):
        for name, item in vars(module).items():
            if callable(item) and not name.startswith("_"):
                assert re.search(r"\.$", item.__doc__, re.MULTILINE), name


def test_options_reach_their_ops(team):
    images = np.arange(50.0).reshape(2, 1, 5, 5)
    windows = np.lib.stride_tricks.sliding_window_view(images, (2, 3), (2, 3))
    check(
        team,
        lambda x: tt.conv2d(x, np.ones((1, 1, 2, 3)), stride=(1, 2)),
        lambda _: windows.sum((4, 5))[..., ::2],
        images,
    )
    check(team, lambda x: tt.max_pool2d(x, (2, 3), stride=1), lambda _: windows.max((4, 5)), images)
    check(team, lambda x: tt.resize(x, (10, 5)), lambda x: x.repeat(2, 2), images)
    check(team, lambda x: tt.top_k(x, 2).indices, lambda x: np.argsort(-x)[..., :2])
    check(
        team, lambda x: tt.eigh(x @ x.mT).values, lambda x: np.linalg.eigvalsh(x @ x.swapaxes(1, 2))
    )
    check(
        team,
        lambda x: tt.attention(x, x, x, causal=True, scale=0.0),
        lambda x: x.cumsum(1) / np.arange(1, 5)[:, None],
    )
    check(
        team,
        lambda x: tt.layer_norm(x, bias=np.ones(3), epsilon=1.0),
        lambda x: (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1) + 1,
    )


def test_scan_and_grad(team):
    def running_sums(x):
        def step(carries, elements):
            return [carries[0] + elements[0]], [carries[0] + elements[0]]

        return tt.scan(step, [tt.zeros_like(x[:, 0])], [x.swapaxes(0, 1)])[1][0].swapaxes(0, 1)

    check(team, running_sums, lambda x: x.cumsum(1))
    check(team, lambda x: tt.grad((x**3).sum(), [x])[0], lambda x: 3 * x**2)


def test_named_axes(team):
    x = tt.input("x", "f32", (tt.rows, "steps"))
    assert x[:, 1:].shape == (tt.rows, tt.Dim("steps") - 1) and x.shape[1] * 2 // 2 == x.shape[1]
    f = team.function([x], [x[:, -1], x[:, [0, -2]]])
    for length in (2, 5):
        value = np.arange(3 * length, dtype=np.float32).reshape(3, length)
        np.testing.assert_equal(f(value), (value[:, -1], value[:, [0, -2]]))


@pytest.mark.parametrize(
    "text, message",
    [
        ("x @ x", r"<string>:1: matmul"),
        ("x[:, 3]", "outside an axis of 3"),
        ("x[0, 0, 0]", "too many"),
        ("x[x > 0]", "tutti.where"),
        ("x[0.5]", "cannot index"),
        ("x[:, [True]]", "mask has 1"),
        ("bool(x)", "has no value"),
        ("np.asarray(x)", "has no value"),
        ("list(x)", "fixed length"),
        ("tt.input('y', np.int16)", "no int16"),
        ("tt.input('y', 'real')", "no dtype"),
        ("tt.combine(x, 'mean')", "'avg', 'sum'.*not the str 'mean'"),
        ("x.sum(0.5)", "an integer"),
        ("x + 'a'", "expected an array or a number"),
        ("x.take([0])", "`axis`"),
        ("x.reshape(2.5)", "a name or a Dim"),
    ],
)
def test_a_mistake_is_an_error_that_explains(text, message):
    with pytest.raises(tt.Error, match=message):
        eval(text, {"x": tt.input("x", np.float32, (tt.rows, 3)), "tt": tt, "np": np})


def test_what_a_callback_raises_comes_back_unchanged():
    with pytest.raises(ZeroDivisionError):
        tt.scan(lambda carries, elements: 1 / 0, [], length=2)
