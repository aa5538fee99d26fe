"""Steps of tutti.torch.trainer, against the same steps in plain PyTorch."""

import copy
import os
import warnings

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
import tutti
import tutti.torch
from torch import nn, optim
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error:tutti", "error:Detected call")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 3)).double()


def without_norm(model):
    return nn.Sequential(model[0], *model[2:])


def batch(rows=7):
    return torch.randn(rows, 4).double(), torch.randint(3, (rows,))


def loss(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


class Pair:
    """A model that tutti trains, and its copy that PyTorch does."""

    def __init__(
        self, team, model, make=lambda parameters: optim.SGD(parameters, 0.1), loss=loss, **options
    ):
        self.models, self.loss = (model, copy.deepcopy(model)), loss
        self.optimizers = [make(each.parameters()) for each in self.models]
        self.trainer = tutti.torch.trainer(team, model, self.optimizers[0], loss, **options)
        self.clip_norm = options.get("clip_norm")

    def step(self, data=None, compares=True, **options):
        data = batch() if data is None else data
        self.optimizers[1].zero_grad()
        (wanted := self.loss(self.models[1], data)).backward()
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.models[1].parameters(), self.clip_norm)
        self.optimizers[1].step()
        assert_close(self.trainer(data, **options), wanted.detach())
        if compares:
            assert_close(*(each.state_dict() for each in self.models))
            assert_close(*(each.state_dict()["state"] for each in self.optimizers))


@pytest.mark.parametrize(
    "kind, options",
    [
        (optim.SGD, dict(momentum=0.8, dampening=0.3, weight_decay=0.1, maximize=True)),
        (optim.SGD, dict(momentum=0.8, nesterov=True)),
        (optim.Adam, dict(amsgrad=True, weight_decay=0.1)),
        (optim.AdamW, dict(betas=(0.5, 0.6), maximize=True)),
        (optim.Adamax, dict(weight_decay=0.1)),
        (optim.NAdam, dict(weight_decay=0.1, decoupled_weight_decay=True, momentum_decay=0.1)),
        (optim.RAdam, dict(betas=(0.9, 0.9))),
        (optim.RMSprop, dict(centered=True, momentum=0.5)),
        (optim.Adagrad, dict(lr_decay=0.1, initial_accumulator_value=0.5)),
        (optim.Adadelta, dict(rho=0.5)),
    ],
)
def test_an_optimizer_with_its_options_under_a_schedule(team, model, kind, options):
    pair = Pair(
        team,
        without_norm(model),
        lambda parameters: kind(parameters, 0.05, **options),
        clip_norm=0.5,
    )
    cycles = kind is optim.AdamW or "momentum" in options
    schedules = [
        optim.lr_scheduler.OneCycleLR(each, 0.1, 9, cycle_momentum=cycles)
        for each in pair.optimizers
    ]
    for rows in range(1, 9):
        pair.step(batch(rows), slices=1 + rows % 2)
        for schedule in schedules:
            schedule.step()
    assert pair.trainer.captures == 1


def test_whatever_changes_between_steps_is_followed(team, model):
    pair = Pair(team, model, lambda parameters: optim.Adam(parameters, 0.1, weight_decay=0.1))
    pair.step()
    saved = copy.deepcopy((model.state_dict(), pair.optimizers[0].state_dict()))
    head = nn.Linear(6, 3).double()

    def replace_head(model, optimizer):
        model[3] = copy.deepcopy(head)
        optimizer.add_param_group({"params": model[3].parameters()})

    for change in [
        lambda model, _: model.eval(),
        lambda model, _: model.train(),
        lambda model, _: model[0].requires_grad_(False),
        lambda model, _: model[0].requires_grad_(True),
        lambda model, _: setattr(model[3].weight, "data", model[3].weight.data * 0.5),
        lambda model, _: model[3].bias.data.zero_(),
        lambda model, _: model[1].reset_running_stats(),
        lambda model, optimizer: (
            model.load_state_dict(saved[0]),
            optimizer.load_state_dict(copy.deepcopy(saved[1])),
        ),
        lambda _, optimizer: optimizer.state.clear(),
        lambda model, _: setattr(model[1], "momentum", 0.5),
        lambda _, optimizer: optimizer.param_groups[0].update(weight_decay=0),
        replace_head,
    ]:
        for each in zip(pair.models, pair.optimizers):
            change(*each)
        pair.step()
    assert pair.trainer.captures == 5


def test_weights_that_are_swapped_out_keep_their_values(team, model):
    pair = Pair(team, model)
    pair.step()
    kept, predict, x = model[0].weight.data, tutti.torch.function(team, model[0]), batch()[0]
    model[0].weight.data = torch.zeros_like(kept)
    assert_close(predict(x), model[0].bias.detach().expand(7, 6))
    model[0].weight.data = kept
    pair.step()


def test_tied_unused_and_loose_weights(team):
    model = nn.ModuleDict({name: nn.Linear(4, 4).double() for name in ("a", "b", "unused")})
    model["b"].weight = model["a"].weight
    model.average = torch.zeros(4).double()

    def tied(model, batch):
        y = model["b"](model["a"](batch[0]).relu_())
        with torch.autocast("cpu", enabled=False), torch.no_grad():
            target = model["a"](y.double())
            model.average = 0.9 * model.average + 0.1 * target.mean(0)
        return ((y - target - model.average) ** 2 + y.detach() * y.data * y).mean()

    pair = Pair(team, model, lambda parameters: optim.AdamW(parameters, 0.1), tied)
    for _ in range(3):
        pair.step()
    assert_close(*(each.average for each in pair.models))


def under_no_grad(f, *values):
    with torch.no_grad():
        return f(*values)


def frozen_in_part(model, x):
    first = model[0].requires_grad_(False)(x).sum() * model[0].weight.T.sum()
    return first * model[0].requires_grad_(True)(x).sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda model, x: (y := model(x).mean()) / y.item(),
        lambda model, x: (y := model(x).mean()) * torch.tensor(y.tolist()),
        lambda model, x: ((y := model(x)) * under_no_grad(lambda: y[:, :1].view(-1, 1))).sum(),
        lambda model, x: (model(x) * under_no_grad(lambda: model[3].weight.T[0])).sum(),
        frozen_in_part,
        lambda model, x: torch.distributions.Normal(y := model(x), y.exp())
        .log_prob(x[:, :3])
        .mean(),
        lambda model, x: torch.distributions.Categorical(logits=model(x)).entropy().mean(),
    ],
)
def test_the_gradient_goes_where_autograds_does(team, model, f):
    Pair(team, model, loss=lambda model, batch: f(model, batch[0])).step()


def test_an_attribute_that_gets_a_new_tensor_leaves_the_old_one_alone(team, model):
    def f(model, batch):
        model.low, model.high = model.low - batch[0].min(), model.high + batch[0].max()
        return loss(model, batch) * (model.low + 2 * model.high)

    model.register_buffer("low", first := torch.zeros(()).double())
    model.high = first
    pair = Pair(team, model, loss=f)
    for _ in range(3):
        pair.step()
    assert first == 0


def test_a_failed_assertion_changes_nothing(team, model):
    pair = Pair(
        team,
        model,
        optim.Adam,
        lambda model, batch: torch.distributions.Normal(
            model(batch[0]), batch[1].max(), validate_args=True
        )
        .entropy()
        .sum()
        * loss(model, batch),
    )
    with pytest.raises(tutti.Error, match=r"test_trainer.py:\d+: a check"):
        pair.trainer((batch()[0], torch.zeros(7).long()))
    assert not pair.optimizers[0].state
    assert_close(*(each.state_dict() for each in pair.models))


def test_unequal_token_counts_and_a_contrastive_loss_are_exact_with_slices(team, model):
    def both(model, batch):
        z = model(batch[0])
        each = F.cross_entropy(z, batch[1].where(batch[1] > 0, -100), reduction="none")
        return each.sum() / (batch[1] > 0).sum() + F.cross_entropy(z @ z.T, torch.arange(len(z)))

    pair = Pair(team, without_norm(model), loss=both)
    for rows, slices in [(11, 1), (14, 3)]:
        pair.step(batch(rows), slices=slices)
    assert pair.trainer.captures == 1


def test_slices_that_cannot_be_exact_are_refused(team):
    model = nn.Sequential(*(nn.BatchNorm1d(4) for _ in range(6))).double()
    with pytest.raises(tutti.Error, match="slices"):
        Pair(team, model).step(slices=2)


def test_over_takes_the_same_steps_and_passes_a_loaders_error_on(team, model):
    data, twin = [batch(rows) for rows in (5, 6, 7)], copy.deepcopy(model)

    def loader():
        yield from data
        raise OSError("the disk")

    steps = [
        tutti.torch.trainer(
            team,
            each,
            optim.SGD(each.parameters(), 0.1),
            lambda *both: {"loss": loss(*both), "rows": len(both[1][0])},
        )
        for each in (model, twin)
    ]
    results = []
    with pytest.raises(OSError, match="the disk"):
        for result in steps[0].over(loader()):
            results.append(result)
    assert_close(results, [steps[1](each) for each in data])
    assert [result["rows"] for result in results] == [5, 6, 7]


def test_dropout_differs_from_step_to_step_and_keeps_the_mean(team):
    model = nn.Sequential(nn.Dropout(0.25), nn.PReLU())
    step = tutti.torch.trainer(
        team, model, optim.SGD(model.parameters(), 0), lambda model, x: model(x).mean()
    )
    means = [float(step(torch.ones(400, 100))) for _ in range(2)]
    assert means[0] != means[1] and means == pytest.approx([1, 1], abs=0.02)


def test_a_failed_first_step_leaves_the_optimizer_without_state(team, model):
    pair = Pair(team, model, optim.Adam)
    with pytest.raises(tutti.WorkerError, match="test_trainer.py"):
        pair.trainer((batch()[0], torch.full((7,), 9)))
    assert not pair.optimizers[0].state
    pair.step()


def test_a_team_that_restarts_or_closes_leaves_the_model_whole(model):
    with tutti.fork(2, device="cpu") as team:
        pair = Pair(team, model, optim.Adam)
        pair.step()
        os.kill(team.pids[1], 9)
        with pytest.raises(tutti.WorkerLost):
            pair.trainer(batch())
        team.restart()
        pair.step()
    assert_close(*(each(torch.ones(2, 4).double()) for each in pair.models))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.view_as(x))
    backward = staticmethod(lambda context, gradient: -gradient)


@pytest.mark.parametrize(
    "spoil, message",
    [
        (
            lambda p: setattr(p.models[0][2], "forward", Reversal.apply),
            r"test_trainer.py:\d+.*Reversal",
        ),
        (lambda p: p.models[0][3].register_full_backward_hook(lambda *_: None), "hook"),
        (lambda p: p.models[0][3].bias.register_hook(lambda g: g), "hook on 3.bias"),
        (
            lambda p: setattr(p.models[0][2], "forward", lambda x: (x.register_hook(print), x)[1]),
            "hook",
        ),
        (lambda p: p.optimizers[0].register_step_post_hook(print), "hooks"),
        (
            lambda p: setattr(p.models[0][2], "forward", lambda x: (x.data.clamp_(0), x)[1]),
            "autograd does not see",
        ),
        (
            lambda p: [setattr(each[1].bias, "data", each[0].bias.data) for each in p.models],
            "0.bias and 1.bias|1.bias and 0.bias",
        ),
        (
            lambda p: setattr(
                p.models[0][2], "forward", lambda x, scale=p.models[0][3].bias.sum(): x * scale
            ),
            "pass out of the loss",
        ),
        (lambda p: setattr(p.models[0][2], "forward", lambda x: x.clone().detach_()), "detach_"),
        (
            lambda p: setattr(
                p.models[0][2], "forward", lambda x: torch.autograd.grad(x.sum(), x)[0]
            ),
            "gradient inside",
        ),
        (lambda p: setattr(p.models[0][1], "momentum", None), "BatchNorm1d.*momentum=None"),
        (lambda p: p.models[0].requires_grad_(False), "none of the optimizer's"),
        (lambda p: p.optimizers[0].param_groups[0].update(differentiable=True), "differentiable"),
    ],
)
def test_what_would_be_lost_is_refused_and_nothing_changes(team, model, spoil, message):
    pair = Pair(team, model)
    pair.step()
    spoil(pair)
    with pytest.raises(tutti.Error, match=message), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pair.trainer(batch())
    assert_close(*(each.state_dict() for each in pair.models))


def test_other_optimizers_and_losses_are_refused(team, model):
    with pytest.raises(tutti.Error, match="no rule for LBFGS"):
        Pair(team, model, optim.LBFGS)
    with pytest.raises(tutti.Error, match="one element"):
        Pair(team, model, loss=lambda model, batch: model(batch[0])).trainer(batch())


PRELUDE = (
    f"import sys; sys.path.insert(0, {os.path.dirname(__file__)!r})\nfrom test_trainer import *\n"
)


def test_the_nan_hunt_and_the_profile_name_the_module_and_the_line(run_script):
    program = (
        PRELUDE
        + """
class Root(nn.Module):
    def forward(self, x):
        return (x - 99).sqrt()
model = nn.Sequential(__import__("collections").OrderedDict(stem=nn.Linear(4, 3), tip=Root())).double()
tutti.torch.trainer(tt.fork(2, profile=True), model, optim.SGD(model.parameters()), loss)(batch())"""
    )
    printed = run_script(program, status=1, TUTTI_CHECK_NAN="1").stderr
    message = printed.split("WorkerError")[-1]
    assert "script.py:7" in message and "tip" in message and "stem" in printed


def test_hosts_start_from_one_model_and_may_pass_their_own_rows(run_on_two_hosts):
    run_on_two_hosts(
        PRELUDE
        + """
team = tt.fork(2, device="cpu")
make = lambda seed: (torch.manual_seed(seed), nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)).double())[1]
ours, plain = make(team.host), Pair(team, make(0))
step = tutti.torch.trainer(team, ours, optim.SGD(ours.parameters(), 0.1), loss, shard=True)
for cut in (1, 5):
    plain.step(data := batch(8))
    step([each[cut:] if team.host else each[:cut] for each in data])
    assert_close(ours.state_dict(), plain.models[1].state_dict())"""
    )


def check_mirrors(team):
    with team:
        pair = Pair(
            team, nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3)).double(), optim.Adam
        )
        for change in (
            lambda model: model[0].weight.data.mul_(2),
            copy.deepcopy,
            lambda model: None,
        ):
            pair.step()
            pair.step(compares=False)
            for model in pair.models:
                change(model)
        assert type(pair.models[0][0].weight) is not nn.Parameter
    assert type(pair.models[0][0].weight) is nn.Parameter
    assert_close(*(model.state_dict() for model in pair.models))


def test_the_mirrors_that_gpus_need_are_never_stale(monkeypatch):
    monkeypatch.setattr("tutti.torch._weights._View", tutti.torch._weights._Mirror)
    check_mirrors(tutti.fork(2, device="cpu"))


def check_guesses(team):
    """On GPUs a step starts before the model is known to be unchanged."""

    def double_bias(model, optimizer):
        model[0].bias.data.mul_(2)

    def replace_state(model, optimizer):
        optimizer.state[model[0].bias]["exp_avg"] = torch.ones(3, dtype=torch.float64)

    def change_slope(model, optimizer):
        model[1].negative_slope = 0.5

    for change in (double_bias, replace_state, change_slope):
        pair = Pair(team, nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU()).double(), optim.Adam)
        for _ in range(4):
            pair.step(compares=False)
        assert pair.trainer._find(batch()).is_right()
        for each in zip(pair.models, pair.optimizers):
            change(*each)
        for _ in range(3):
            pair.step(compares=False)
        with pytest.raises(tutti.WorkerError, match="label"):
            pair.trainer((batch()[0], torch.full((7,), 9)))
        pair.step()


def check_over(team):
    pair = Pair(team, nn.Linear(4096, 3).double(), optim.SGD)
    data = [(torch.randn(rows, 4096).double(), torch.arange(rows) % 3) for rows in [4] * 7 + [9, 1]]
    losses = iter(list(pair.trainer.over(data)))
    pair.trainer = lambda _: next(losses)
    for each in data:
        pair.step(each, compares=False)


def check_over_with_two_programs(team):
    def loss(model, batch):
        return model(batch[0]).mean() if batch[1] == "a" else model(batch[0]).square().mean()

    model = nn.Linear(4096, 3).double()
    data = [(torch.randn(4, 4096).double(), task) for task in "abbbabab"]
    wanted = [loss(model, each).detach() for each in data]
    step = tutti.torch.trainer(team, model, optim.SGD(model.parameters(), 0), loss)
    assert_close(list(step.over(data)), wanted)


def test_training_on_the_stand_in(run_beside_torch_on_stand_in):
    run_beside_torch_on_stand_in(
        PRELUDE
        + """
for check in (check_guesses, check_over, check_over_with_two_programs, check_mirrors):
    check(team)"""
    )
