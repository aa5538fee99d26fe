"""Trains small models of many architectures on a team, and compares each step with PyTorch's.

Usage: architectures.py [--device DEVICE] [NAME...]

The models are built as their libraries build them, with random weights and without dropout. Both
sides compute in float64, so that rounding hides no fault. A model also fails if it is captured
twice, if tutti warns, or if rows are gathered although its loss does not mix them.
"""

import argparse
import copy
import json
import os
import sys
import tempfile
import unittest.mock
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
import tutti
import tutti.torch
from torch import nn

WORDS, CLASSES = 61, 5
SHAPES = [(5, 9), (4, 12), (7, 6)]  # The rows and tokens of each step.
SMALL = dict(hidden_size=24, num_hidden_layers=2, num_attention_heads=2, intermediate_size=40)
TEXT = dict(SMALL, vocab_size=WORDS, pad_token_id=0, bos_token_id=1, eos_token_id=2)
GROUPED = dict(TEXT, num_key_value_heads=1, head_dim=12)
TWO_STACKS = dict(
    vocab_size=WORDS,
    d_model=24,
    encoder_layers=1,
    decoder_layers=2,
    encoder_attention_heads=2,
    decoder_attention_heads=2,
    encoder_ffn_dim=40,
    decoder_ffn_dim=40,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
    decoder_start_token_id=1,
)
PATCHES = dict(SMALL, image_size=32, patch_size=8, num_labels=CLASSES)


def text(rows, length):
    ids = torch.randint(3, WORDS, (rows, length))
    mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))).long()
    return dict(input_ids=ids * mask, attention_mask=mask, labels=ids.where(mask == 1, -100))


def classified_text(rows, length):
    return dict(text(rows, length), labels=torch.randint(CLASSES, (rows,)))


def translated(rows, length):
    return dict(text(rows, length), labels=text(rows, 17 - length)["labels"])


def images(size):
    return lambda rows, _: (torch.randn(rows, 3, size, size), torch.randint(CLASSES, (rows,)))


def pixels(rows, length):
    return dict(zip(("pixel_values", "labels"), images(32)(rows, length)))


def speech(rows, length):
    return dict(input_features=torch.randn(rows, 8, 30), labels=text(rows, length)["labels"])


def captioned(rows, length):
    ids = text(rows, length)["input_ids"]
    return dict(input_ids=ids, pixel_values=images(32)(rows, length)[0], return_loss=True)


def tagged(rows, length):
    return torch.randint(WORDS, (rows, length)), torch.randint(CLASSES, (rows, length))


def labelled_pixels(rows, length):
    return images(32)(rows, length)[0], torch.randint(CLASSES, (rows, 32, 32))


def own_loss(model, batch):
    return model(**batch).loss


def cross_entropy(model, batch):
    scores = model(batch[0])
    return F.cross_entropy(scores["out"] if isinstance(scores, dict) else scores, batch[1])


def hf(name, batch, lora=False, **settings):
    def make():
        import transformers

        kind = getattr(transformers, name)
        config = kind.config_class(**settings)
        for key, value in config.to_dict().items():
            if "drop" in key and isinstance(value, float):
                setattr(config, key, 0.0)
        model = kind(config)
        if lora:
            import peft

            model = peft.get_peft_model(
                model, peft.LoraConfig(r=2, init_lora_weights=False, use_dora=lora == "dora")
            )
        return model, own_loss, batch

    return make


def timm(name, size=32, **settings):
    return lambda: (
        __import__("timm").create_model(name, num_classes=CLASSES, **settings),
        cross_entropy,
        images(size),
    )


def vision(name, batch=None, **settings):
    def make():
        model = __import__("torchvision").models.get_model(name, num_classes=CLASSES, **settings)
        for module in model.modules():
            if isinstance(getattr(module, "p", None), float):
                module.p = 0.0
        return model, cross_entropy, batch or images(64)

    return make


class Tagger(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.words, self.body, self.tags = (
            nn.Embedding(WORDS, 12, padding_idx=3),
            body,
            nn.Linear(12, CLASSES),
        )

    def forward(self, ids):
        x = self.words(ids)
        x = self.body(x, x) if isinstance(self.body, nn.Transformer) else self.body(x)[0]
        return self.tags(x).mT


def tagger(kind, *sizes, **settings):
    return lambda: (Tagger(kind(*sizes, batch_first=True, **settings)), cross_entropy, tagged)


ARCHITECTURES = {
    "gpt2": hf("GPT2LMHeadModel", text, **TEXT),
    "llama": hf("LlamaForCausalLM", text, **GROUPED),
    "llama-lora": hf("LlamaForCausalLM", text, lora=True, **GROUPED),
    "llama-dora": hf("LlamaForCausalLM", text, lora="dora", **GROUPED),
    "llama-classifier": hf(
        "LlamaForSequenceClassification", classified_text, num_labels=CLASSES, **GROUPED
    ),
    "mistral": hf("MistralForCausalLM", text, sliding_window=4, **GROUPED),
    "qwen3": hf("Qwen3ForCausalLM", text, **GROUPED),
    "gemma2": hf("Gemma2ForCausalLM", text, sliding_window=8, **GROUPED),
    "phi": hf("PhiForCausalLM", text, **TEXT),
    "gpt-neox": hf("GPTNeoXForCausalLM", text, **TEXT),
    "gpt-j": hf("GPTJForCausalLM", text, rotary_dim=4, **TEXT),
    "opt": hf("OPTForCausalLM", text, ffn_dim=40, word_embed_proj_dim=24, **TEXT),
    "falcon": hf("FalconForCausalLM", text, **TEXT),
    "bert": hf("BertForMaskedLM", text, **TEXT),
    "distilbert": hf(
        "DistilBertForSequenceClassification",
        classified_text,
        hidden_dim=40,
        num_labels=CLASSES,
        **TEXT,
    ),
    "roberta": hf("RobertaForSequenceClassification", classified_text, num_labels=CLASSES, **TEXT),
    "albert": hf("AlbertForMaskedLM", text, embedding_size=8, **TEXT),
    "electra": hf("ElectraForMaskedLM", text, embedding_size=8, **TEXT),
    "deberta-v2": hf(
        "DebertaV2ForMaskedLM", text, relative_attention=True, pos_att_type=["p2c", "c2p"], **TEXT
    ),
    "mpnet": hf("MPNetForMaskedLM", text, **TEXT),
    "modernbert": hf(
        "ModernBertForMaskedLM", text, local_attention=4, cls_token_id=1, sep_token_id=2, **TEXT
    ),
    "t5": hf(
        "T5ForConditionalGeneration", translated, d_kv=6, d_ff=40, decoder_start_token_id=0, **TEXT
    ),
    "bart": hf("BartForConditionalGeneration", translated, **TWO_STACKS),
    "whisper": hf(
        "WhisperForConditionalGeneration",
        speech,
        num_mel_bins=8,
        max_source_positions=15,
        **TWO_STACKS,
    ),
    "vit": hf("ViTForImageClassification", pixels, **PATCHES),
    "dinov2": hf("Dinov2ForImageClassification", pixels, **PATCHES),
    "beit": hf("BeitForImageClassification", pixels, use_relative_position_bias=True, **PATCHES),
    "clip": hf("CLIPModel", captioned, text_config=TEXT, vision_config=PATCHES, projection_dim=8),
    "resnet18": timm("resnet18", 64),
    "efficientnet": timm("test_efficientnet", 64),
    "mobilenetv3": timm("mobilenetv3_small_050", 64),
    "convnext": timm("test_convnext", 64),
    "regnet": timm("regnety_002", 64),
    "nfnet": timm("test_nfnet", 64),
    "mixer": timm("mixer_s32_224", 64, img_size=64),
    "poolformer": timm("poolformer_s12", 64),
    "swin": timm(
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=4,
        depths=(2, 2),
        num_heads=(2, 2),
        embed_dim=8,
        drop_path_rate=0.0,
    ),
    "squeezenet": vision("squeezenet1_1"),
    "shufflenet": vision("shufflenet_v2_x0_5"),
    "googlenet": vision("googlenet", aux_logits=False, init_weights=False),
    "lraspp": vision("lraspp_mobilenet_v3_large", labelled_pixels, weights_backbone=None),
    "rnn": tagger(nn.RNN, 12, 12, nonlinearity="relu"),
    "lstm": tagger(nn.LSTM, 12, 6, 2, bidirectional=True),
    "gru": tagger(nn.GRU, 12, 12, 2),
    "transformer": tagger(nn.Transformer, 12, 2, 1, 1, 20, dropout=0.0),
}
MIX_ROWS = {"clip"}


def fault(name, device):
    """Returns what is wrong, if anything."""
    torch.manual_seed(0)
    model, loss, batch_of = ARCHITECTURES[name]()
    for parameter in model.double().train().parameters():
        if parameter.dim() == 1:  # A scale of zero would hide its branch.
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.1)
    twin = copy.deepcopy(model)
    ours, theirs = (
        torch.optim.SGD(each.parameters(), 1e-4, momentum=0.5) for each in (model, twin)
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(),
        unittest.mock.patch.dict(os.environ, TUTTI_PLAN="replicated"),
    ):  # The other plan never gathers.
        warnings.filterwarnings("error", "tutti")
        with tutti.fork(3, device=device, trace=(trace := Path(folder, "trace.json"))) as team:
            step = tutti.torch.trainer(team, model, ours, loss)
            for shape in SHAPES:
                batch = torch.utils._pytree.tree_map_only(
                    torch.Tensor,
                    lambda x: x.double() if x.is_floating_point() else x,
                    batch_of(*shape),
                )
                twin.load_state_dict(model.state_dict())
                theirs.zero_grad()
                (wanted := loss(twin, batch)).backward()
                theirs.step()
                got = step(batch)
                # Some models cast a softmax or a norm to float32.
                scale = max(
                    float(state["momentum_buffer"].abs().max()) for state in theirs.state.values()
                )
                torch.testing.assert_close(got, wanted.detach(), rtol=1e-5, atol=0)
                torch.testing.assert_close(
                    ours.state_dict()["state"],
                    theirs.state_dict()["state"],
                    rtol=1e-4,
                    atol=1e-6 * scale,
                )
                torch.testing.assert_close(
                    model.state_dict(), twin.state_dict(), rtol=1e-6, atol=1e-9 * max(scale, 1)
                )
        events = json.loads(trace.read_text())
    events = events["traceEvents"] if isinstance(events, dict) else events
    gathers = {str(event.get("args")) for event in events if "gather" in event.get("name", "")}
    if bool(gathers) != (name in MIX_ROWS):
        return f"it gathers at {sorted(gathers)[:3]}"
    return f"it was captured {step.captures} times" if step.captures > 1 else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=ARCHITECTURES)
    parser.add_argument("--device", default="cpu")
    options, failed = parser.parse_args(), 0
    for name in options.names:
        try:
            found = fault(name, options.device)
        except (AssertionError, UserWarning, tutti.Error) as error:
            found = f"{type(error).__name__}: {error}"
        print(f"{name}: {found or 'ok'}", flush=True)
        failed += bool(found)
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
