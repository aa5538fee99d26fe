"""Fine-tunes distilgpt2 on this file's own text, beside a copy that plain PyTorch trains."""

import copy
import time
from pathlib import Path
from typing import Any

import torch
import transformers
import tutti
import tutti.torch

NAME = "distilbert/distilgpt2"
model = transformers.AutoModelForCausalLM.from_pretrained(
    NAME
).eval()  # Without dropout, to compare.
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
tokenizer.pad_token = tokenizer.eos_token
lines = [line for line in Path(__file__).read_text().splitlines() if line]
batches = [
    tokenizer(lines[at : at + 6], padding=True, return_tensors="pt") for at in range(0, 30, 6)
]
twin = copy.deepcopy(model)


def loss(model: Any, batch: Any) -> Any:
    return model(**batch, labels=batch["input_ids"].where(batch["attention_mask"] == 1, -100)).loss


with tutti.fork() as team:
    step = tutti.torch.trainer(
        team, model, torch.optim.AdamW(model.parameters(), 5e-5), loss, clip_norm=1.0
    )
    optimizer, start = torch.optim.AdamW(twin.parameters(), 5e-5), time.perf_counter()
    for ours, batch in zip(step.over(batches), batches):
        seconds = time.perf_counter() - start
        optimizer.zero_grad()
        (theirs := loss(twin, batch)).backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 1.0)
        optimizer.step()
        print(f"loss {ours:.4f} in {seconds:.1f} s; PyTorch's is {theirs:.4f}")
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)
        start = time.perf_counter()
