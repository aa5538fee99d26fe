"""Layers, optimizers and the training loop's parts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tutti as tt
from numpy.testing import assert_allclose, assert_equal
from tutti import nn

XS = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
X = tt.input("x", np.float32, (tt.rows, 4))


def test_groups_and_a_rule_of_ones_own_step_as_by_hand(team):
    net = nn.Module()
    a = net.parameter("a", 4, nn.constant_init(1))
    b = net["b"][0].parameter("b", (4,), lambda shape, seed: np.full(shape, 2, np.float32))
    assert net.parameters() == [a, b] and b.name == "b.0.b"
    rule = nn.Optimizer(lambda step: step.advance("sum", lambda old: old + step.gradient))
    rate = tt.input("rate", np.float32)
    groups = [nn.ParameterGroup([a], rate), nn.ParameterGroup([b], 0.5, weight_decay=1)]
    step = team.function([X, rate], updates=rule.minimize((X * (a + b)).sum(), groups))
    step(XS, 0.1)
    step(XS, 0.1)
    slope = XS.sum(0)
    first = 2 - 0.5 * (slope + 2)
    assert_allclose(
        team.get([a, b]), [1 - 0.3 * slope, first - 0.5 * (2 * slope + 2 + first)], 1e-5
    )
    assert [state.name for state in rule.state()] == ["a.sum", "b.0.b.sum"]


def test_a_checkpoint_resumes_on_another_team(team, tmp_path):
    net, adam = nn.Module(3), nn.adam()
    loss = nn.batch_norm(net["norm"], nn.linear(net["fc"], X, 2)).max(0).sum()
    updates = adam.minimize(loss, net.parameters(), nn.warmed_up(nn.cosine_decay(0.1, 9), 2)(2))
    step, variables = team.function([X], loss, updates), net.variables() + adam.state()
    step(XS)
    checkpoint = nn.capture(team, variables)
    checkpoint.notes["step"] = "1"
    nn.save_checkpoint(tmp_path / "run", checkpoint)
    with tt.fork(1) as other:
        loaded = nn.load_checkpoint(tmp_path / "run")
        nn.restore(other, variables, loaded)
        assert loaded.notes == {"step": "1"}
        assert_equal(net.weights(other), net.weights(team))
        assert_allclose(other.function([X], loss, updates)(XS), step(XS), 1e-5)


def test_loading_part_of_a_model(team):
    net = nn.Module()
    y = nn.linear(net["head"], nn.linear(net["body"], X, 9, bias=False), 1)
    report = net.load(
        team,
        {"old.weight": XS.T, "extra": XS},
        rename={"old": "body"},
        transpose="body.weight",
        skip=["head", "extra"],
    )
    assert report == (["head.weight", "head.bias"], ["extra"])
    head = net["head"].weights(team)
    assert_allclose(team.function([X], y)(XS), XS @ XS.T @ head["weight"].T + head["bias"], 1e-4)


def test_layers_have_pytorchs_shapes():
    net, x = nn.Module(), tt.input("x", np.float32, (tt.rows, 4, 8, 8))
    steps = x[:, 0].swapaxes(0, 1)
    assert nn.conv2d(net["a"], x, 6, (1, 3), stride=2, groups=2).shape == (tt.rows, 6, 4, 3)
    assert nn.conv_transpose1d(net["b"], x[:, 0], 2, 3, stride=2, output_padding=1).shape == (
        tt.rows,
        2,
        18,
    )
    states, h, c = nn.gru(net["c"], steps, 5, num_layers=2, bidirectional=True)
    assert (states.shape, h.shape, c) == ((8, tt.rows, 10), (4, tt.rows, 5), None)
    assert nn.cross_attention(net["d"], x[:, 0], x[:, 1, :3], 2, causal=False).shape == (
        tt.rows,
        8,
        8,
    )
    with pytest.raises(TypeError):
        list(net)


def test_experts_and_stages_give_the_answer_of_one_worker(team):
    net = nn.Module()
    staged = nn.linear(net["b"], tt.end_stage(nn.linear(net["a"], X, 3)), 2)
    mixed = nn.mixture(net["moe"], X, lambda branch, x: nn.linear(branch, x, 2), experts=3, noise=0)
    with tt.fork(1) as alone, tt.fork(2) as two:
        for output, many in [(staged, two), (mixed.output, team)]:
            assert_allclose(*(each.function([X], output)(XS) for each in (alone, many)), 1e-5, 1e-6)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_has_each_row_once(shuffle):
    batches = nn.Batches([XS], 4, shuffle=shuffle)
    rows = np.concatenate([np.arange(9)[batches.at(step)] for step in range(3, 6)])
    assert sorted(rows) == list(range(9)) and (list(rows) != sorted(rows)) == shuffle


def test_the_example_reaches_the_commands_accuracy():
    def output_of(*words):
        return subprocess.run(words, capture_output=True, text=True, check=True).stdout

    printed = output_of(
        sys.executable, Path(__file__).parents[1] / "examples/fashion_mnist.py", "1"
    )
    report = json.loads(
        output_of(
            os.environ["TUTTI_BUILD_DIR"] + "/bin/tutti",
            "train",
            "--model",
            "mlp",
            "--validate",
            "--json",
        )
    )
    assert float(re.search(r"accuracy ([\d.]+)", printed)[1]) == pytest.approx(
        report["accuracy"], abs=0.005
    )
