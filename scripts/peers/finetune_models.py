"""The models that finetune.py times, each with one batch."""

from collections.abc import Callable
from typing import Any

import timm
import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn

Batch = dict[str, Tensor]
Case = tuple[nn.Module, Batch]


class Classifier(nn.Module):  # type: ignore[misc]
    """Gives a timm model the calling convention of a Hugging Face one."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = timm.create_model(name, num_classes=100)

    def forward(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": F.cross_entropy(self.model(images), labels)}


def text(model: Any, rows: int, length: int, classes: int = 0) -> Case:
    model.config.use_cache = False
    ids = torch.randint(3, model.config.vocab_size, (rows, length))
    labels = torch.randint(classes, (rows,)) if classes else ids.clone()
    return model, {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}


def vision(name: str, rows: int) -> Case:
    return Classifier(name), {"images": torch.randn(rows, 3, 224, 224),
                              "labels": torch.randint(100, (rows,))}


def distilgpt2(rows: int, length: int) -> Case:
    return text(hf.GPT2LMHeadModel(hf.GPT2Config(n_layer=6)), rows, length)


def smollm() -> Case:
    """SmolLM2-135M, cut to 10 of its 30 layers."""
    config = hf.LlamaConfig(vocab_size=49152, hidden_size=576, intermediate_size=1536,
                            num_hidden_layers=10, num_attention_heads=9, num_key_value_heads=3,
                            tie_word_embeddings=True)
    return text(hf.LlamaForCausalLM(config), 2, 512)


CASES: dict[str, Callable[[], Case]] = {
    "distilgpt2": lambda: distilgpt2(4, 128),
    "smollm": smollm,
    "distilbert": lambda: text(hf.DistilBertForSequenceClassification(hf.DistilBertConfig()),
                               8, 128, 2),
    "vit_small": lambda: vision("vit_small_patch16_224", 8),
    "resnet50": lambda: vision("resnet50", 8),
    "efficientnet_b0": lambda: vision("efficientnet_b0", 16),
    # The same number of tokens twice, to see what the length costs in memory.
    "distilgpt2-16x128": lambda: distilgpt2(16, 128),
    "distilgpt2-2x1024": lambda: distilgpt2(2, 1024),
}
