"""Prints cases.json: a small vocabulary, stages to lay over it, and what `tokenizers` makes of some texts."""

import json
import random

import samples
import tokenizers

TEXTS = [
    "",
    " the  row\xe9\n",
    "1234567 4567890 \xbd caf\xe9 cafe\u0301 \U0001f6a3\r\n<s>row<s> the oar's I'LL",
    "  the rows,\n\n and  a\u180e\u180e b\U00031350a 1\U00011f50 \uac00\u11a7 a\u1df6\u0323 \u0958, a\u2e43b",
]
TEMPLATE = samples.stage(
    "TemplateProcessing",
    single=[{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    pair=[],
    special_tokens={"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
)


def all_changes(rng):
    common = {"added_tokens": [samples.added("<s>")], "post_processor": TEMPLATE}
    for name, changes in samples.BYTE_LEVEL_FAMILIES.items():
        yield name, {**changes, **common, "decoder": samples.byte_level()}
    for name, changes in samples.FALLBACK_FAMILIES.items():
        model = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
        yield name, {**changes, **common, "decoder": samples.FALLBACK_DECODER, "model": model}
    for index in range(48):
        changes = {**samples.random_pipeline(rng), "decoder": rng.choice(samples.DECODERS)}
        # Some stages are refused before this scheme, which the case for Mistral covers.
        yield f"random {index}", json.loads(json.dumps(changes).replace('"first"', '"always"'))


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def main():
    rng = random.Random(0)
    base, lines = samples.small_tokenizer(rng, 300), []
    for name, changes in all_changes(rng):
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(samples.overlay(base, changes)))
        contents = [token["content"] for token in changes["added_tokens"]]
        around = "".join(f"{token}a {token} \n{token}, b{token}" for token in contents)
        results = []
        for text in [around + samples.random_text(rng, 30)] if name.startswith("random") else TEXTS:
            ids = tokenizer.encode(text).ids
            decoded = tokenizer.decode(ids)
            comparable = "\ufffd" not in decoded and not samples.hides_special_tokens(changes)
            results.append({"text": text, "ids": ids, **({"decoded": decoded} if comparable else {})})
        lines.append(compact({"name": name, "changes": changes, "results": results}))
    print(f'{{"base":{compact(base)},\n"cases":[\n' + ",\n".join(lines) + "\n]}")


if __name__ == "__main__":
    main()
