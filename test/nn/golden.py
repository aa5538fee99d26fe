"""Prints golden.txt: what PyTorch gives in float64 for the cases of pytorch.cpp."""

from collections.abc import Callable

import torch
from torch import Tensor, nn, optim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.set_default_dtype(torch.float64)


def wave(phase: int, *shape: int) -> Tensor:
    return torch.sin(0.7 * torch.arange(torch.Size(shape).numel()) + phase).reshape(shape) / 2


def digest(value: Tensor) -> Tensor:
    return (value * wave(1, *value.shape)).sum()


def filled(layer: nn.Module) -> nn.Module:
    own = layer.state_dict()
    layer.load_state_dict({k: wave(sum(k.encode()), *v.shape) for k, v in own.items()})
    return layer


def show(name: str, layer: nn.Module, shape: tuple[int, ...], run: Callable[..., Tensor]) -> None:
    """Prints the variables, the digest of the result, and that of its gradient for each of them."""
    x = wave(0, *shape).requires_grad_()
    total = digest(run(filled(layer), x))
    total.backward()
    named = dict(sorted(layer.named_parameters()))
    listed = ",".join(f"{k}:{'x'.join(map(str, v.shape))}" for k, v in named.items())
    slopes = [digest(v.grad) for v in (x, *named.values()) if v.grad is not None]
    print(name, listed, *(f"{number.item():.15g}" for number in (total, *slopes)))


def plain(layer: nn.Module, x: Tensor) -> Tensor:
    result: Tensor = layer(x)
    return result


def joined(*values: Tensor) -> Tensor:
    return torch.cat([value.flatten() for value in values])


def with_lengths(layer: nn.Module, x: Tensor) -> Tensor:
    packed = pack_padded_sequence(x, torch.tensor([4, 1, 3]), enforce_sorted=False)
    states, (h, c) = layer(packed, (wave(2, 4, 3, 5), wave(3, 4, 3, 5)))
    return joined(pad_packed_sequence(states)[0], h, c)


def rotary(layer: nn.MultiheadAttention, x: Tensor) -> Tensor:
    def turned(y: Tensor) -> Tensor:  # Each pair of features is a complex number.
        angles = torch.arange(4.0)[:, None] * 100 ** (-torch.arange(2.0) / 2)
        z = torch.complex(*y.chunk(2, -1)) * torch.polar(torch.ones(()), angles)
        return torch.cat([z.real, z.imag], -1)

    projected = nn.functional.linear(x, layer.in_proj_weight, layer.in_proj_bias)
    q, k, v = (y.unflatten(2, (2, 4)).transpose(1, 2) for y in projected.chunk(3, 2))
    mixed = nn.functional.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
    return plain(layer.out_proj, mixed.transpose(1, 2).flatten(2))


def cross(width: int) -> Callable[..., Tensor]:
    def run(layer: nn.Module, x: Tensor) -> Tensor:
        memory = x[:, :3, :width] * 2
        return layer(x, memory, memory, key_padding_mask=memory[..., 0] > 0.8)[0]

    return run


def train(name: str, make: Callable[[nn.Module], optim.Optimizer]) -> None:
    """Prints the clipped norms of four steps, and the digests of the weights and their averages."""
    net = filled(nn.Linear(3, 2))
    optimizer, numbers = make(net), []
    moving = optim.swa_utils.get_ema_multi_avg_fn(0.8)
    means = [optim.swa_utils.AveragedModel(net, multi_avg_fn=fn) for fn in (None, moving)]
    for step in range(4):
        optimizer.zero_grad()
        (net(wave(step, 5, 3)) - 1).square().mean().backward()
        numbers.append(nn.utils.clip_grad_norm_(net.parameters(), 1.0))
        optimizer.step()
        for mean in means:
            mean.update_parameters(net)
    numbers += [digest(v) for model in (net, *means) for v in model.parameters()]
    print(name, "-", *(f"{number.item():.15g}" for number in numbers))


def groups(net: nn.Module) -> list[dict[str, object]]:
    return [
        {"params": [net.weight], "lr": 0.1, "weight_decay": 0.3},
        {"params": [net.bias], "lr": 0.05},
    ]


def main() -> None:
    print(f"# PyTorch {torch.__version__.split('+')[0]}: python test/nn/golden.py")
    show("conv1d", nn.Conv1d(4, 6, 3, 2, 1, 1, 2), (3, 4, 7), plain)
    show("conv3d", nn.Conv3d(2, 3, (1, 2, 3), padding=1), (3, 2, 2, 3, 4), plain)
    show("conv_transpose1d", nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, 2), (3, 4, 5), plain)
    show("conv_transpose2d", nn.ConvTranspose2d(2, 3, (2, 3), 2, 0, (1, 0)), (3, 2, 3, 2), plain)
    show("conv_transpose3d", nn.ConvTranspose3d(2, 1, 2, bias=False), (3, 2, 2, 1, 2), plain)
    show("rms_norm", nn.RMSNorm(5), (3, 2, 5), plain)
    show("group_norm", nn.GroupNorm(2, 4), (3, 4, 3), plain)
    for name, kind in (("rnn", nn.RNN), ("gru", nn.GRU)):
        show(name, kind(2, 5, 2, bidirectional=True), (4, 3, 2), lambda f, x: joined(*f(x)))
    show("lstm", nn.LSTM(2, 5, 3), (4, 3, 2), lambda f, x: joined(f(x)[0], *f(x)[1]))
    show("lstm_lengths", nn.LSTM(2, 5, 2, bidirectional=True), (4, 3, 2), with_lengths)
    heads = nn.MultiheadAttention
    show(
        "padded",
        heads(8, 2, batch_first=True),
        (3, 4, 8),
        lambda f, x: f(x, x, x, key_padding_mask=x[..., 0] > 0.3)[0],
    )
    show("rotary", heads(8, 2), (3, 4, 8), rotary)
    for width in (8, 5):
        layer = heads(8, 4, kdim=width, vdim=width, batch_first=True)
        show(f"cross{width}", layer, (3, 4, 8), cross(width))
    train("adamw", lambda net: optim.AdamW(groups(net)))
    train("adamax", lambda net: optim.Adamax(groups(net)))
    train("momentum", lambda net: optim.SGD(groups(net), momentum=0.9))


if __name__ == "__main__":
    main()
