"""tutti.torch.function: what it captures, when it captures again, and what it refuses."""

import collections
import dataclasses
import random
import types
import warnings

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
import tutti
import tutti.torch
from torch import nn
from torch.testing import assert_close

SCALE = 2


@pytest.fixture(autouse=True)
def strict(request):
    if not request.node.get_closest_marker("filterwarnings"):
        warnings.filterwarnings("error", "tutti")


def check(team, f, *shapes):
    """Compares `f` on inputs of each of these shapes, and returns how often it was captured."""
    ours = tutti.torch.function(team, f)
    for shape in shapes:
        inputs = [torch.randn(each) for each in (shape if isinstance(shape, list) else [shape])]
        assert_close(ours(*inputs), f(*inputs))
    return ours.captures


def test_any_nesting_goes_in_and_comes_out(team):
    Pair, Box = (
        collections.namedtuple("Pair", "a b"),
        dataclasses.make_dataclass("Box", ["x", "rows", "note"]),
    )

    def f(data, *, power):
        return Box(
            [data["p"].a ** power - data["p"].b[0], data["same"]],
            data["same"].shape[0] * 2,
            data["note"],
        )

    x, ours = torch.randn(5, 2), tutti.torch.function(team, f)
    for power, other in [(2, x), (2, x + 1), (3, x)]:
        data = collections.UserDict(p=Pair(x, [other]), same=x, note="text")
        got, wanted = ours(data, power=power), f(data, power=power)
        assert (type(got), got.rows, got.note) == (Box, 10, "text")
        assert_close(got.x, wanted.x)
    assert ours.captures == 2


def test_rows_and_lengths_vary_without_a_new_capture(team):
    def f(x):
        return (x[:, 1:] * x[:, :-1]).cumsum(1)[:, -3:] / x.shape[1] ** 0.5 + len(x)

    assert check(team, f, (1, 9), (4, 4), (7, 5), (2, 20)) == 1


@pytest.mark.filterwarnings("ignore:tutti")
@pytest.mark.parametrize(
    "f",
    [
        torch.squeeze,
        lambda x: x + 1 if x.shape[0] == 1 else x,
        lambda x: x[:, :4],
        lambda x: x[:, -4:],
        lambda x: x.T if x.shape[1] > 3 else x,
        lambda x: x[::2, 1::3],
    ],
)
def test_a_size_that_changes_the_meaning_is_noticed(team, f):
    check(team, f, (3, 6), (1, 6), (3, 1), (2, 2), (5, 9))


@pytest.mark.filterwarnings("ignore:tutti")
def test_axes_that_broadcast_in_only_some_calls(team):
    check(
        team,
        torch.add,
        [(3, 4), (3, 4)],
        [(3, 4), (1, 4)],
        [(3, 1), (3, 4)],
        [(1, 4), (1, 4)],
        [(2, 5), (2, 5)],
    )
    check(team, lambda x, y: x[:, None] * y, [(3,), (3,)], [(3,), (5,)], [(4,), (4,)])


def test_a_fixed_size_warns_once(team):
    with pytest.warns(UserWarning, match="fixed a size") as caught:
        assert (
            check(
                team,
                lambda x: sum(x[:, at] for at in range(x.shape[1])),
                (3, 2),
                (4, 3),
                (5, 4),
                (2, 2),
            )
            == 3
        )
    assert len(caught) == 1


def test_images_of_many_sizes_take_two_captures(team):
    net = nn.Sequential(
        nn.Conv2d(2, 3, 3, 2), nn.Upsample(scale_factor=2), nn.MaxPool2d(2)
    ).requires_grad_(False)
    assert check(team, net, (2, 2, 9, 9), (1, 2, 9, 9), (2, 2, 12, 17), (3, 2, 20, 8)) == 2


def test_closures_globals_and_attributes_are_followed(team, monkeypatch):
    settings, offset, layer = (
        types.SimpleNamespace(shift=1.0),
        torch.zeros(3),
        nn.Linear(3, 3).requires_grad_(False),
    )

    def f(x):
        return layer(x) * SCALE + settings.shift + offset

    ours, x = tutti.torch.function(team, f), torch.randn(4, 3)
    for change in [
        lambda: None,
        lambda: offset.add_(1),
        lambda: layer.weight.mul_(2),
        lambda: setattr(settings, "shift", 5.0),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
    ]:
        change()
        assert_close(ours(x), f(x))
    assert ours.captures == 3
    layer.register_forward_hook(lambda module, inputs, output: -output)
    with pytest.warns(UserWarning, match="hook"):
        assert_close(ours(x), f(x))


class Settings:
    rate = 1.0

    @property
    def scale(self):
        return SCALE


def test_a_change_anywhere_in_reach_is_seen(team, monkeypatch):
    slotted = dataclasses.make_dataclass(
        "Slotted", ["rate"], slots=True, namespace={"__module__": __name__}
    )(1.0)
    slotted.__class__.__module__ = __name__
    bank, table, prior = (
        collections.deque([1.0], 1),
        np.ones(5000),
        torch.distributions.Normal(0.0, 1.0),
    )
    schedule = torch.optim.lr_scheduler.StepLR(torch.optim.SGD([torch.ones(1)]), 1)

    def f(x):
        numbers = (
            Settings.rate
            + Settings().scale
            + slotted.rate
            + bank[0]
            + table[77]
            + schedule.last_epoch
        )
        return prior.log_prob(x) + numbers * (1 + torch.is_grad_enabled())

    ours, x = tutti.torch.function(team, f), torch.randn(4)
    warnings.simplefilter("ignore")
    for change in [
        lambda: None,
        lambda: monkeypatch.setattr(Settings, "rate", 2.0),
        lambda: bank.append(5.0),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3),
        lambda: setattr(slotted, "rate", 4.0),
        lambda: table.put(77, 9),
        schedule.step,
        lambda: setattr(prior, "scale", torch.tensor(2.0)),
    ]:
        change()
        assert_close(ours(x), f(x))
    with torch.no_grad():
        assert_close(ours(x), f(x))


def test_a_capture_leaves_nothing_in_the_users_objects(team, capfd):
    log, x = [], torch.ones(3)
    with pytest.raises(tutti.Error, match="changes `log`"):
        tutti.torch.function(team, lambda x: log.append(x))(x)
    with pytest.warns(UserWarning, match="one of its arguments"):
        tutti.torch.function(team, lambda data: data.setdefault("y", data["x"] + 1))({"x": x})
    with pytest.raises(tutti.Error):
        tutti.torch.function(team, lambda x: x if x.any() else -x)(x)
    assert log == [] and capfd.readouterr() == ("", "")


def test_an_argument_that_is_changed_in_place_is_changed(team):
    x = torch.ones(4, 2)
    tutti.torch.function(team, lambda x: x[:, 0].mul_(3).sum())(x)
    assert x.tolist() == [[3, 1]] * 4


def test_gradients_reach_arguments_and_weights(team):
    layer, x = nn.Linear(3, 2), torch.randn(5, 3, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(f(x).square().sum(), [x, *layer.parameters()])
        for f in (tutti.torch.function(team, layer), layer)
    )
    assert_close(ours, theirs)


def test_every_missing_op_is_listed_with_its_line_and_a_user_can_add_one(team):
    def f(x):
        y = torch.special.airy_ai(x)
        return torch.special.bessel_y0(y + 1)

    line = f.__code__.co_firstlineno
    with pytest.raises(
        tutti.Error, match=rf"(?s)test_function.py:{line + 1}.*airy_ai.*:{line + 2}.*bessel_y0"
    ):
        check(team, f, (3,))

    @torch.library.custom_op("test::halve", mutates_args=())
    def halve(x: torch.Tensor) -> torch.Tensor:
        return x / 2

    halve.register_fake(torch.empty_like)
    tutti.torch.lowers(torch.ops.test.halve)(lambda x: x * 0.5)
    check(team, lambda x: halve(x), (4, 2))


class Stateful(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.calls, self.last, self.rng = body, 0, None, np.random.default_rng(0)

    def forward(self, x):
        return self.body(self, x)


def count(self, x):
    self.calls += 1
    return x if self.calls < 100 else -x


def carry(self, x):
    self.last = x if self.last is None else x + self.last
    return self.last


@pytest.mark.parametrize(
    "body, message",
    [
        (lambda _, x: x * random.random(), r"test_function.py:\d+: a random number"),
        (lambda _, x: x + torch.from_numpy(np.random.rand(3)), "a random number"),
        (lambda _, x: x * np.random.default_rng().random(), "random numbers"),
        (lambda self, x: x * self.rng.random(), "changes `rng`"),
        (count, "changes `calls`"),
        (carry, "changes `last`"),
        (lambda _, x: x if x.sum() > 0 else -x, r"test_function.py:\d+: Python branches"),
        (lambda _, x: torch.autocast("cpu", torch.half)(torch.mm)(x, x.T), "use torch.bfloat16"),
        (lambda _, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, [x]), "cond|higher order"),
        (lambda _, x: torch.manual_seed(77) and torch.rand_like(x), "seed"),
        (lambda _, x: x[x > 0], "depends on"),
        (lambda _, x: x.short() + 1, "no torch.int16"),
        (lambda _, x: x @ torch.ones(5, 5), r"test_function.py:\d+: PyTorch cannot capture"),
    ],
)
def test_what_a_graph_would_lose_is_refused(team, body, message):
    module = Stateful(body)
    with pytest.raises(tutti.Error, match=message):
        tutti.torch.function(team, module)(torch.ones(2, 3))
    assert (module.calls, module.last) == (0, None)


def test_an_assertion_on_values_is_checked_at_each_call(team):
    def f(labels):
        torch._assert_async((labels < 5).all(), "too large")
        return F.one_hot(labels, 9) * labels.max().item()

    ours = tutti.torch.function(team, f)
    assert_close(ours(torch.tensor([1, 4])), f(torch.tensor([1, 4])))
    with pytest.raises(tutti.Error, match="test_function.py"):
        ours(torch.tensor([1, 7]))
