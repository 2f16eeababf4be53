#!/usr/bin/env python3
"""Writes heads.safetensors: what transformers gives, in float64, for the heads of test_heads.c.

It needs torch and transformers 5, and the models that make_fixtures.py wrote. The tests read the committed result.
"""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch.nn import functional

HERE = Path(__file__).resolve().parent
MODELS = ("llama-tied", "llama-untied")
SEQUENCES, CHOSEN, REJECTED, VOCABULARY, HIDDEN = 3, 6, 7, 61, 24
TOKENS = CHOSEN + REJECTED
IGNORE, BETA = -100, 0.5
# The first and last of the model's weights, whose gradients depend on all the others.
CHECKED = ("model.embed_tokens.weight", "model.layers.0.input_layernorm.weight", "model.norm.weight", "lm_head.weight")


def draw_inputs() -> dict[str, torch.Tensor]:
    """Each sequence packs two documents: a chosen answer and a rejected one."""
    labels = torch.randint(VOCABULARY, (SEQUENCES, TOKENS))
    labels[torch.rand(SEQUENCES, TOKENS) < 0.25] = IGNORE
    return {
        "tokens": torch.randint(VOCABULARY, (SEQUENCES, TOKENS)),
        "labels": labels,
        "weights": torch.rand(SEQUENCES, TOKENS),
        "reference_margins": torch.randn(SEQUENCES),
        "teacher": torch.randn(SEQUENCES, TOKENS, VOCABULARY).softmax(-1),
        "value.weight": torch.randn(1, HIDDEN) / 4,
    }


def expectations(model: Any, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    documents = inputs["tokens"].split([CHOSEN, REJECTED], dim=1)
    hidden = torch.cat([model.model(input_ids=tokens).last_hidden_state for tokens in documents], dim=1)
    logits = model.lm_head(hidden)
    log_probs = -functional.cross_entropy(logits.transpose(1, 2), inputs["labels"], reduction="none")
    value_weight = inputs["value.weight"].double().requires_grad_()
    margins = log_probs[:, :CHOSEN].sum(1) - log_probs[:, CHOSEN:].sum(1) - inputs["reference_margins"]
    terms = {
        "weighted": -(log_probs * inputs["weights"])[inputs["labels"] != IGNORE],
        "preference": -functional.logsigmoid(BETA * margins),
        "distillation": -(inputs["teacher"] * logits.log_softmax(-1)).sum(-1),
        "value": (functional.linear(hidden, value_weight).squeeze(-1) - inputs["weights"]).square(),
    }
    weights = {name: weight for name, weight in model.named_parameters() if name in CHECKED}
    weights["value.weight"] = value_weight
    results = {"hidden_states": hidden, "logits": logits, "log_probs": log_probs}
    for head, losses in terms.items():
        results[f"{head}/loss"] = losses.mean().reshape(1)
        gradients = torch.autograd.grad(losses.sum(), list(weights.values()), retain_graph=True, allow_unused=True)
        for name, gradient in zip(weights, gradients, strict=True):
            if gradient is not None:
                results[f"{head}/{name}"] = gradient
    return results


def main() -> None:
    torch.manual_seed(1)
    inputs = draw_inputs()
    tensors = dict(inputs)
    for name in MODELS:
        model = transformers.AutoModelForCausalLM.from_pretrained(HERE / "fixtures" / name, dtype=torch.float64)
        tensors |= {f"{name}/{key}": value for key, value in expectations(model, inputs).items()}
    save_file({key: value.detach().float().contiguous() for key, value in tensors.items()}, HERE / "heads.safetensors")


if __name__ == "__main__":
    main()
