"""Autocast and 16-bit tensors, against PyTorch in float64."""

import copy

import pytest

pytest.importorskip("torch")

import torch
import torch.nn.functional as F
import tutti
import tutti.torch
from torch import nn, optim
from torch.testing import assert_close

BF16 = torch.bfloat16


def transformer():
    layer = nn.TransformerEncoderLayer(64, 2, 128, 0, "gelu", batch_first=True, norm_first=True)
    return nn.Sequential(layer, copy.deepcopy(layer), nn.Flatten(), nn.Linear(33 * 64, 10)), (
        6,
        33,
        64,
    )


def convolutions():
    layers = [
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.SiLU(),
        nn.Conv2d(32, 32, 3, 2, 1, groups=32),
        nn.SiLU(),
        nn.Conv2d(32, 16, 1),
        nn.Flatten(),
        nn.Linear(400, 10),
    ]
    return nn.Sequential(*layers), (6, 3, 12, 12)


def loss(model, batch):
    return F.cross_entropy(model(batch[0]).float(), batch[1])


def flat(tensors):
    return torch.cat([each.detach().flatten().double() for each in tensors])


@pytest.mark.parametrize("make", [transformer, convolutions])
def test_gradients_under_autocast_are_no_worse_than_pytorchs(team, make):
    torch.manual_seed(0)
    model, shape = make()
    x, labels = torch.randn(shape), torch.randint(10, shape[:1])
    exact = copy.deepcopy(model).double()
    wanted = flat(
        torch.autograd.grad(F.cross_entropy(exact(x.double()), labels), exact.parameters())
    )
    with torch.autocast("cpu", BF16):
        theirs = flat(torch.autograd.grad(loss(model, (x, labels)), model.parameters()))
    optimizer = optim.SGD(model.parameters(), 0, momentum=0.5)
    tutti.torch.trainer(team, model, optimizer, loss, autocast=BF16)((x, labels))
    ours = flat(optimizer.state[each]["momentum_buffer"] for each in model.parameters())
    assert 1e-4 * wanted.norm() < (ours - wanted).norm() <= (theirs - wanted).norm()


def test_autocast_blocks_turn_it_on_and_off(team):
    def products(x):
        with torch.autocast("cpu", enabled=False):
            wide = x @ x.T
            with torch.autocast("cpu", BF16):
                inner = x @ x.T
        return x @ x.T, wide, inner

    x = torch.randint(-300, 300, (5, 8)).float()
    narrow = (x.to(BF16).float() @ x.to(BF16).float().T).to(BF16).float()
    outer, wide, inner = tutti.torch.function(team, products, autocast=BF16)(x)
    assert torch.equal(outer, narrow) and torch.equal(inner, narrow) and torch.equal(wide, x @ x.T)


@pytest.mark.parametrize("half", [BF16, torch.float16])
def test_small_updates_of_16_bit_weights_add_up(team, half):
    model = nn.Linear(3, 1, bias=False).to(half)
    nn.init.ones_(model.weight)
    optimizer = optim.Adam(model.parameters(), 2**-14, eps=0)
    step = tutti.torch.trainer(team, model, optimizer, lambda model, x: model(x).mean())
    for done in range(1, 129):
        assert step(torch.ones(4, 3, dtype=half)).dtype == half
        if done == 70:
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert torch.equal(model.weight, torch.full((1, 3), 1 - 2**-7, dtype=half))


@pytest.mark.parametrize("half", [BF16, torch.float16])
def test_a_16_bit_model_gives_16_bit_results(team, half):
    torch.manual_seed(0)
    model, shape = transformer()
    model.to(half).eval()
    x = torch.randn(shape).to(half)
    result = tutti.torch.function(team, model)(x)
    assert result.dtype == half
    assert_close(
        result.double(),
        copy.deepcopy(model).double()(x.double()),
        rtol=0,
        atol=4 * torch.finfo(half).eps,
    )


def test_other_ways_to_ask_for_it_are_refused(team):
    with pytest.raises(tutti.Error, match="torch.bfloat16 or None"):
        tutti.torch.function(team, torch.sin, autocast=torch.float16)
    with torch.autocast("cpu"), pytest.raises(tutti.Error, match="autocast=torch.bfloat16"):
        tutti.torch.function(team, torch.sin)(torch.ones(3))


@pytest.mark.parametrize("half", [BF16, torch.float16])
def test_a_resumed_run_is_the_unbroken_one_and_overwritten_weights_stay(team, half, tmp_path):
    def make():
        model = nn.Linear(8, 4).to(half)
        return model, optim.Adam(model.parameters(), 1e-3)

    def stepper(model, optimizer):
        return tutti.torch.trainer(
            team, model, optimizer, lambda m, x: m(x).float().square().mean() / 1e3
        )

    torch.manual_seed(0)
    x, first, second = torch.randn(5, 8).to(half), make(), make()
    step = stepper(*first)
    step(x)
    torch.save([each.state_dict() for each in first], tmp_path / "saved")
    for each, state in zip(second, torch.load(tmp_path / "saved")):
        each.load_state_dict(state)
    for each in (step, stepper(*second)):
        each(x), each(x)
    assert_close(second[1].state_dict()["state"], first[1].state_dict()["state"], rtol=0, atol=0)

    nn.init.zeros_(first[0].weight)
    first[1].param_groups[0]["lr"] = 0
    step(x)
    assert not first[0].weight.any()


@pytest.mark.parametrize("half", [BF16, torch.float16])
def test_comparisons_casts_and_random_numbers_see_16_bits(team, half):
    def tests(x):
        return (x * x).isinf(), (x + 256).float(), x == 0.1, x > 0.1

    x = torch.tensor([0.1, 1, 300, torch.finfo(half).max], dtype=half)
    assert_close(tutti.torch.function(team, tests)(x), tests(x), rtol=0, atol=0)
    assert (
        tutti.torch.function(team, lambda x: torch.rand_like(x))(
            torch.ones(50_000, dtype=half)
        ).max()
        < 1
    )


@pytest.mark.parametrize("autocast", [None, BF16])
def test_a_tied_head_over_many_words_trains_as_in_float64(team, autocast):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(4101, 8), nn.Tanh(), nn.Linear(8, 4101))
    model[2].weight = model[0].weight
    exact = copy.deepcopy(model).double()
    words, labels = torch.randint(4101, (2, 4, 150))
    labels[1, 70:] = -100

    def of(net, batch):
        return F.cross_entropy(net(batch[0]).flatten(0, 1), batch[1].flatten())

    of(exact, (words, labels)).backward()
    before = flat(model.parameters())
    step = tutti.torch.trainer(team, model, optim.SGD(model.parameters(), 1), of, autocast=autocast)
    step((words, labels))
    wanted = flat(each.grad for each in exact.parameters())
    error = (before - flat(model.parameters()) - wanted).norm() / wanted.norm()
    assert error < (0.01 if autocast else 1e-4)
