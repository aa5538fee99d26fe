"""Trains `tutti train`'s mlp on Fashion-MNIST. Usage: fashion_mnist.py [EPOCHS]"""

import sys
import time

import numpy as np
import tutti as tt
from tutti import nn

FOLDER = "/usr/share/datasets/fashion-mnist"  # From Debian's dataset-fashion-mnist.


def model(net: nn.Module, images: tt.Expr) -> tt.Expr:
    y = images.flatten(1).astype(np.float32) / 255
    y = tt.relu(nn.linear(net["fc1"], y, 256))
    y = tt.relu(nn.linear(net["fc2"], y, 256))
    return nn.linear(net["fc3"], y, 10)


def main(epochs: int) -> None:
    with tt.fork() as team:
        train, test = (
            [
                tt.load_idx_into(f"{FOLDER}/{part}-{name}-ubyte.gz", team)
                for name in ("images-idx3", "labels-idx1")
            ]
            for part in ("train", "t10k")
        )
        net = nn.Module()
        x, y = tt.input("x", np.uint8, (tt.rows, 28, 28)), tt.input("y", np.uint8, (tt.rows,))
        loss = tt.cross_entropy(model(net, x), y).mean()
        step = team.function([x, y], loss, nn.sgd().minimize(loss, net.parameters(), 0.1))
        hits = model(net.evaluation(), x).argmax(1) == y.astype(np.int64)
        accuracy = team.function([x, y], hits.astype(np.float32).mean())

        batches = nn.Batches(train, 128, drop_last=True)
        steps, start = epochs * batches.per_epoch, time.perf_counter()
        with nn.Progress(batches, steps) as progress:
            for number in range(steps):
                progress.step_done(step(*train, batch=batches.at(number)))
        speed = batches.rows_before(steps) / (time.perf_counter() - start)
        print(f"accuracy {accuracy(*test):.4f}, {speed:.0f} samples a second")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
