#!/usr/bin/env python3
"""Writes families/: tiny relatives of Llama, and the logits that transformers gives for them and for fixtures/.

Run it after make_fixtures.py, with the same packages.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import make_fixtures as base
import numpy as np
import torch
import transformers
from safetensors.torch import save_file

FAMILIES = base.FIXTURES.parent / "families"
PROMPT_LENGTH = 16

RELATIVE = base.LLAMA | {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 50.0}
MODELS: dict[str, dict[str, Any]] = {
    # Unlike Llama's, its heads need not fill the hidden size.
    "qwen2": RELATIVE | {"model_type": "qwen2", "hidden_size": 26, "tie_word_embeddings": True},
    "qwen3": RELATIVE
    | {"model_type": "qwen3", "head_dim": 8, "attention_bias": True, "tie_word_embeddings": True}
    | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "mistral": RELATIVE | {"model_type": "mistral", "sliding_window": 4},
}

# Changes to config.json, each of which runs with the same weights. None removes a key, and NULL makes it null.
NULL = "null"
SLIDING, FULL = "sliding_attention", "full_attention"
WINDOW: dict[str, Any] = {"use_sliding_window": True, "sliding_window": 4, "layer_types": None}
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "qwen2": [
        {},
        WINDOW,
        WINDOW | {"max_window_layers": 0},
        WINDOW | {"max_window_layers": 1},
        WINDOW | {"max_window_layers": 0, "use_sliding_window": False},
        WINDOW | {"max_window_layers": 0, "use_sliding_window": None},
        WINDOW | {"max_window_layers": 0, "sliding_window": NULL},
        WINDOW | {"max_window_layers": 1, "layer_types": [SLIDING, FULL]},
    ],
    "qwen3": [{}, {"layer_types": [SLIDING, SLIDING]}, {"layer_types": NULL, "use_sliding_window": False}],
    "mistral": [
        {},
        {"sliding_window": 1},
        {"sliding_window": NULL},
        {"sliding_window": None},
        {"use_sliding_window": False, "attention_bias": True},
        {"layer_types": [FULL, SLIDING]},
        {"model_type": "ministral", "layer_types": [SLIDING, FULL]},
    ],
}


def load_variant(folder: Path, changes: dict[str, Any]) -> Any:
    """Through from_pretrained, which also chooses the class."""
    settings = json.loads((folder / "config.json").read_text())
    for key, value in changes.items():
        settings[key] = None if value == NULL else value
        if value is None:
            del settings[key]
    with tempfile.TemporaryDirectory() as changed:
        shutil.copy(folder / "model.safetensors", changed)
        Path(changed, "config.json").write_text(json.dumps(settings))
        return transformers.AutoModelForCausalLM.from_pretrained(changed, dtype=torch.float64)


def last_logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        logits: torch.Tensor = model(input_ids=tokens[None, :PROMPT_LENGTH], use_cache=False).logits
    return logits[0, -1].float()


def write_family(name: str, sequences: torch.Tensor) -> None:
    folder = FAMILIES / name
    torch.manual_seed(1)
    model = base.build(MODELS[name])
    base.draw_weights(model)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    expected = {
        "steps": base.train(model, sequences, torch.float64)[0],
        "variants": [
            {"changes": changes, "loss": base.mean_loss(load_variant(folder, changes), sequences[: base.BATCH]).item()}
            for changes in VARIANTS[name]
        ],
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main() -> None:
    torch.set_num_threads(1)
    shutil.rmtree(FAMILIES, ignore_errors=True)
    FAMILIES.mkdir()
    tokens = torch.from_numpy(np.load(base.FIXTURES / "tokens.npy").astype(np.int64))
    for name in MODELS:
        write_family(name, tokens.unfold(0, base.SEQ_LEN + 1, base.SEQ_LEN))
    logits = {
        name: torch.stack([last_logits(load_variant(root / name, changes), tokens) for changes in variants])
        for root, table in ((base.FIXTURES, base.VARIANTS), (FAMILIES, VARIANTS))
        for name, variants in table.items()
    }
    save_file(logits, FAMILIES / "logits.safetensors")


if __name__ == "__main__":
    main()
