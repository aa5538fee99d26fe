"""Fine-tunes timm's ResNet-18 on Fashion-MNIST, beside a copy that plain PyTorch trains."""

import copy
import time
from typing import Any

import timm
import torch
import torch.nn.functional as F
import tutti
import tutti.torch

FOLDER = "/usr/share/datasets/fashion-mnist"  # From Debian's dataset-fashion-mnist.
images, labels = (
    torch.from_numpy(tutti.load_idx(f"{FOLDER}/t10k-{name}-ubyte.gz")[:80])
    for name in ("images-idx3", "labels-idx1")
)
torch.manual_seed(0)
model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=10)
model.eval()  # Batch norm keeps its pretrained statistics, as suits small batches.
twin = copy.deepcopy(model)


def loss(model: Any, batch: Any) -> Any:
    pixels = F.interpolate(batch[0][:, None] / 127.5 - 1, size=224, mode="bilinear")
    return F.cross_entropy(model(pixels.expand(-1, 3, -1, -1)), batch[1].long())


with tutti.fork() as team:
    step = tutti.torch.trainer(
        team, model, torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9), loss
    )
    optimizer = torch.optim.SGD(twin.parameters(), 1e-3, momentum=0.9)
    for batch in zip(images.split(16), labels.split(16)):
        start = time.perf_counter()
        ours = step(batch)
        seconds = time.perf_counter() - start
        optimizer.zero_grad()
        (theirs := loss(twin, batch)).backward()
        optimizer.step()
        print(f"loss {ours:.4f} in {seconds:.1f} s; PyTorch's is {theirs:.4f}")
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)
