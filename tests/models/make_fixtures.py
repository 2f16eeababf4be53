#!/usr/bin/env python3
"""Writes fixtures/: tiny Hugging Face models, and what PyTorch makes of them in float64.

It needs torch, numpy and transformers 5. The tests read the committed result, and need no Python.
"""

import copy
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parent / "fixtures"
VOCABULARY, STEPS, BATCH, SEQ_LEN = 61, 6, 7, 13
RATE, WEIGHT_DECAY, CLIP = 3e-3, 0.5, 1.0

# No value is a default, so that one which is not read shows.
COMMON: dict[str, Any] = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1}
LLAMA = COMMON | {
    "model_type": "llama",
    "hidden_size": 24,
    "intermediate_size": 35,
    "num_hidden_layers": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-3,
}
# A head's four waves are 6, 20, 63 and 199 tokens long: one is kept, one blended, and two slowed.
LLAMA3 = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
MODELS: dict[str, dict[str, Any]] = {
    "llama-tied": LLAMA
    | {"num_attention_heads": 6, "num_key_value_heads": 2, "tie_word_embeddings": True, "rope_theta": 50.0},
    "llama-untied": LLAMA
    | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 5}
    | {"attention_bias": True, "mlp_bias": True}
    | {"rope_parameters": LLAMA3 | {"rope_type": "llama3", "rope_theta": 100.0}},
    "gpt2": COMMON
    | {"model_type": "gpt2", "n_embd": 24, "n_inner": 35, "n_layer": 2, "n_head": 3, "n_positions": 16}
    | {"layer_norm_epsilon": 1e-3, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
}
# Changes to config.json, each of which is evaluated with the same weights. None removes a key.
OLD_SPELLING: dict[str, Any] = {"rope_parameters": None, "rope_theta": 100}
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "llama-tied": [{}, {"rope_parameters": None}, {"rms_norm_eps": None}, {"rope_theta": 7.0}],
    "llama-untied": [
        {},
        OLD_SPELLING,
        OLD_SPELLING | {"rope_scaling": LLAMA3 | {"rope_type": "llama3"}},
        OLD_SPELLING | {"rope_scaling": LLAMA3 | {"type": "llama3"}},
        OLD_SPELLING | {"rope_scaling": {"type": "linear", "factor": 3.0}},
        {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}},
    ],
    "gpt2": [{}, {"activation_function": "gelu"}, {"activation_function": "gelu_fast"}, {"layer_norm_epsilon": None}],
}
DOCUMENTS = (4, 1, 8)  # the lengths of those packed into one sequence


def build(settings: dict[str, Any]) -> Any:
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    return transformers.AutoModelForCausalLM.from_config(config)


def draw_weights(model: Any) -> None:
    """Large matrices, uneven gains and non-zero biases, so that every weight matters."""
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(1.0 if weight.dim() == 1 and name.endswith("weight") else 0.0, 0.2)


def mean_loss(model: Any, sequences: torch.Tensor) -> torch.Tensor:
    logits = model(input_ids=sequences[:, :-1], use_cache=False).logits.double()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), sequences[:, 1:].flatten())


def packed_loss(model: Any, sequence: torch.Tensor) -> float:
    """The mean loss of a sequence of documents, by running each alone."""
    total, start = 0.0, 0
    for length in DOCUMENTS:
        total += length * mean_loss(model, sequence[None, start : start + length + 1]).item()
        start += length
    return total / start


def variant_loss(folder: Path, model: Any, changes: dict[str, Any], sequences: torch.Tensor) -> float:
    settings = json.loads((folder / "config.json").read_text()) | changes
    variant = build({key: value for key, value in settings.items() if value is not None}).double()
    variant.load_state_dict(model.state_dict())
    return float(mean_loss(variant, sequences).item())


def train(
    model: Any, sequences: torch.Tensor, dtype: torch.dtype
) -> tuple[list[dict[str, float]], dict[str, torch.Tensor]]:
    """Computes in `dtype` on float64 master weights. Returns each step's metrics, and the final weights."""
    masters = {name: weight.detach().double() for name, weight in model.named_parameters()}
    groups = [
        {"params": [weight for weight in masters.values() if weight.dim() >= 2], "weight_decay": WEIGHT_DECAY},
        {"params": [weight for weight in masters.values() if weight.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, betas=(0.9, 0.95), eps=1e-8)
    working = copy.deepcopy(model)
    history = []
    for batch in sequences.split(BATCH):
        for name, weight in working.named_parameters():
            weight.data = masters[name].to(dtype, copy=True)
        loss = mean_loss(working, batch)
        for master, gradient in zip(
            masters.values(), torch.autograd.grad(loss, list(working.parameters())), strict=True
        ):
            master.grad = gradient.double()
        norm = torch.nn.utils.clip_grad_norm_(masters.values(), CLIP)
        optimizer.step()
        history.append({"loss": loss.item(), "grad_norm": norm.item()})
    return history, masters


def distance(these: dict[str, torch.Tensor], those: dict[str, torch.Tensor]) -> float:
    """As in test_parity.c, without GPT-2's key bias."""
    total = 0.0
    for name, weight in these.items():
        difference = weight - those[name].detach()
        if name.endswith("c_attn.bias"):
            difference.view(3, -1)[1] = 0
        total += difference.square().sum().item()
    return float(np.sqrt(total))


def write_fixture(name: str, sequences: torch.Tensor) -> None:
    folder = FIXTURES / name
    torch.manual_seed(1)
    model = build(MODELS[name])
    draw_weights(model)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()

    history, trained = train(model, sequences, torch.float64)
    rounded_history, rounded = train(model, sequences, torch.bfloat16)
    bf16_errors = {
        key: max(abs(step[key] / exact[key] - 1) for step, exact in zip(rounded_history, history, strict=True))
        for key in history[0]
    }
    bf16_errors["weights"] = distance(rounded, trained) / distance(trained, dict(model.named_parameters()))
    model.double()
    expected = {
        "steps": history,
        "pytorch_bf16_errors": bf16_errors,
        "packed_loss": packed_loss(model, sequences[0]),
        "variants": [
            {"changes": changes, "loss": variant_loss(folder, model, changes, sequences[:BATCH])}
            for changes in VARIANTS[name]
        ],
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    save_file({key: weight.float() for key, weight in trained.items()}, folder / "trained.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    tokens = np.random.default_rng(1).integers(VOCABULARY, size=STEPS * BATCH * SEQ_LEN + 1, dtype=np.uint16)
    np.save(FIXTURES / "tokens.npy", tokens)
    sequences = torch.from_numpy(tokens.astype(np.int64)).unfold(0, SEQ_LEN + 1, SEQ_LEN)
    for name in MODELS:
        write_fixture(name, sequences)


if __name__ == "__main__":
    main()
