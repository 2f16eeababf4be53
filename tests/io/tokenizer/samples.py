"""Seeded texts, and the stages of real and made-up tokenizers, for differential.py and make_cases.py."""

# The fragments would otherwise take a line each.
# ruff: noqa: SIM905

import json

import tokenizers

MARK = "\u2581"
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
LEADER = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTIONS + LEADER + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN = LLAMA3.replace("{1,3}", "")
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{LEADER}{UPPER}*{LOWER}+|{LEADER}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*" + SPACES
BEHAVIORS = ["Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]

FRAGMENTS = [
    *"the The THE row rows oar boat and in a I camelCase 's 'S 't 're 'LL 'd ' 1 23 4567890 3.14 _ - / ...".split(),
    *" |  |   | | | |\t|\n|\n\n|\r\n|\r|,|.|, |. |!|?!|(|)|$|\0|\x1c|\x85|\xa0|\xad".split("|"),
    *"\u180e \u200d \ufeff \ufffd \xbd \xb2 \u2167 \u0663 \u017f \u212a \u212b \u24b6 \u2e43 \u037e \xdf".split(),
    *"\xe9 e\u0301 \u0301 \u0323 \u0334 \u0958 \u0915\u093c \u1100 \u1161 \u11a8 \u11a7 \uac00 \u1df6".split(),
    *"\u4e2d\u6587 \u3002 \uff0c \u043b\u043e\u0434 \U0001f6a3 \U00031350 \U00011f50 \U000323b0 \u1c89".split(),
    *["\u2028", "\u3000", MARK, "<s>", "</s>", "<s", "<|endoftext|>", "<|im_start|>", "<0x41>", "[x]"],
]


def random_character(rng):
    code = rng.randrange(rng.choice([0x80, 0x800, 0x3400, 0x10000, 0x20000, 0x110000]))
    return "\ufffd" if 0xD800 <= code < 0xE000 else chr(code)


def random_text(rng, pieces):
    return "".join(rng.choice(FRAGMENTS) if rng.random() < 0.9 else random_character(rng) for _ in range(pieces))


def stage(name, **fields):
    return {"type": name, **fields}


def byte_level(prefix=False, regex=True):
    return stage("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return stage("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def replace(pattern, content):
    return stage("Replace", pattern={"String": pattern}, content=content)


def metaspace(scheme, splits):
    return stage("Metaspace", replacement=MARK, prepend_scheme=scheme, split=splits)


def digits(individual):
    return stage("Digits", individual_digits=individual)


def added(content, special=True, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": 0, "content": content, "special": special, **off, **flags}


def pipeline(normalizers=(), pre_tokenizers=(), **model):
    """What to lay over a tokenizer.json."""
    return {
        "normalizer": stage("Sequence", normalizers=list(normalizers)),
        "pre_tokenizer": stage("Sequence", pretokenizers=list(pre_tokenizers)),
        "model": model,
    }


def overlay(base, changes):
    return {**base, **changes, "model": {**base["model"], **changes["model"]}}


BYTE_LEVEL_FAMILIES = {
    "gpt2": pipeline([], [byte_level()]),
    "smollm2": pipeline([], [digits(True), byte_level()]),
    "llama3": pipeline([], [split(LLAMA3), byte_level(regex=False)], ignore_merges=True),
    "qwen": pipeline([stage("NFC")], [split(QWEN), byte_level(regex=False)]),
    "tekken": pipeline([], [split(TEKKEN), byte_level(regex=False)], ignore_merges=True),
    "falcon": pipeline(
        [], [stage("Punctuation", behavior="Contiguous"), byte_level(), digits(False), split("[0-9][0-9][0-9]")]
    ),
}
FALLBACK_FAMILIES = {
    "llama2": pipeline([stage("Prepend", prepend=MARK), replace(" ", MARK)]),
    "mistral": pipeline([], [metaspace("first", False)]),
}


def random_pipeline(rng):
    def coin():
        return rng.random() < 0.5

    def splitter():
        behavior = rng.choice(BEHAVIORS)
        return rng.choice(
            [
                digits(coin()),
                stage("Punctuation", behavior=behavior),
                split(rng.choice([" ", ",", "e", "ro"]), behavior, rng.random() < 0.2, "String"),
                split(rng.choice([LLAMA3, QWEN, TEKKEN]), rng.choice(["Isolated", behavior]), coin()),
                split(rng.choice([r"\s+", r"\d{2}", r"\p{Lu}|(?<=o)a", r"[\p{P}\p{S}]."]), behavior, coin()),
            ]
        )

    rewrites = [replace(*pair) for pair in [(" ", MARK), (" ", MARK), ("\r\n", "\n"), ("\r", ""), (",", " ,")]]
    normalizers = rng.sample([stage("NFC"), stage("Prepend", prepend=MARK), *rewrites], rng.randrange(3))
    stages = [splitter() for _ in range(rng.randrange(3))]
    for extra in (byte_level(coin(), coin()), metaspace(rng.choice(["never", "first", "always"]), coin())):
        if coin():
            stages.insert(rng.randrange(len(stages) + 1), extra)
    model = {name: coin() for name in ("fuse_unk", "byte_fallback", "ignore_merges")}
    result = pipeline(normalizers, stages, unk_token=rng.choice([None, "<unk>"]), **model)
    contents = rng.sample(["<s>", "</s>", "<s", "[x]", "row", "rows", "e t", ", ", "e\u0301", "\n\n"], rng.randrange(5))
    flags = ["single_word", "lstrip", "rstrip", "normalized"]
    result["added_tokens"] = [added(text, coin(), **{flag: rng.random() < 0.3 for flag in flags}) for text in contents]
    # `tokenizers` panics when a token that is white space strips on the left and lies in what another stripped.
    for token in result["added_tokens"]:
        token["lstrip"] &= not token["content"].isspace()
    return result


def hides_special_tokens(description):
    """`tokenizers` fails to skip a special token that the normalizer changes. Oarlock skips it."""
    tokens = description.get("added_tokens", [])
    return description.get("normalizer") and any(token["special"] and token["normalized"] for token in tokens)


def small_tokenizer(rng, merges):
    """One vocabulary with both spellings of bytes, and with holes in each, so that any pipeline can use it."""
    texts = ["".join(rng.choices(FRAGMENTS[:45], k=40)) for _ in range(50)]
    spelled = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    texts = [form for text in texts for form in (spelled.pre_tokenize_str(text)[0][0], text.replace(" ", MARK))]
    alphabet = sorted(set(tokenizers.pre_tokenizers.ByteLevel.alphabet()) - {"\xf0"})
    names = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(0xF0))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(names) + len(alphabet) + merges,
        special_tokens=names,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.train_from_iterator(texts, trainer)
    result = json.loads(tokenizer.to_str())
    result["model"]["vocab"]["4567890"] = result["model"]["vocab"].get("4567890", len(result["model"]["vocab"]))
    return {**result, "added_tokens": []}


def decoders(*stages):
    return stage("Sequence", decoders=list(stages))


FALLBACK_DECODER = decoders(
    replace(MARK, " "), stage("ByteFallback"), stage("Fuse"), stage("Strip", content=" ", start=1, stop=0)
)
DECODERS = [None, byte_level(), FALLBACK_DECODER, metaspace("always", True), metaspace("never", True)]
