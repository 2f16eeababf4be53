"""Compares Oarlock's ids and decoded text with those of `tokenizers`, whole and in parts. It is not part of CI."""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

import samples
import tokenizers

sys.path.append(str(Path(__file__).parents[3] / "tools" / "bench"))
import oarlock_tokenizer as oarlock  # noqa: E402


def compare(library, description, texts, rng):
    """Returns how many ids agreed, and ends the program at the first that does not."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({**description, "truncation": None}, file)
        file.flush()
        ours, theirs = oarlock.Tokenizer(library, Path(file.name)), tokenizers.Tokenizer.from_file(file.name)

    def differs(text, split_points=()):
        ours.encode(text.encode(), oarlock.ADD_SPECIAL, split_points)
        return ours.last_ids() != theirs.encode(text).ids

    def fail(what, text):
        stages = {key: description.get(key) for key in ("normalizer", "pre_tokenizer", "decoder", "added_tokens")}
        sys.exit(f"{what} differ on {text[:400]!a} with {json.dumps(stages)[:3000]}")

    count, skips = 0, (False,) if samples.hides_special_tokens(description) else (False, True)
    for text in texts:
        data, expected = text.encode(), theirs.encode(text).ids
        everywhere = range(1, min(len(data), 400))
        for split_points in (
            (),
            everywhere,
            sorted(rng.choices(range(len(data) + 1), k=rng.randrange(1, 9) if data else 0)),
        ):
            ours.encode(data, oarlock.ADD_SPECIAL, tuple(split_points))
            if ours.last_ids() != expected:
                fail("ids in parts" if split_points else "ids", text if split_points else shrink(text, differs))
        for skip in skips:
            # `tokenizers` has its own ways to mark bytes that are not UTF-8.
            decoded = theirs.decode(expected, skip_special_tokens=skip)
            actual = ours.decode(expected, oarlock.SKIP_SPECIAL * skip).decode(errors="replace")
            if actual != decoded and "\ufffd" not in decoded:
                fail("decoded texts", text)
        count += len(expected)
    return count


def shrink(text, differs):
    step = len(text) // 2
    while step > 0:
        shorter = (text[:start] + text[start + step :] for start in range(0, len(text), step))
        found = next(filter(differs, shorter), None)
        text, step = (text, step // 2) if found is None else (found, min(step, len(found)))
    return text


def every_character(template):
    for first in range(0, 0x110000, 0x800):
        if first != 0xD800:
            yield "".join(template.replace("@", chr(code)) for code in range(first, first + 0x800))


def check_unicode(library, rng):
    """Each stage's idea of each character. With a merge for every pair of bytes, the ids show where text splits."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [[left, right] for left in alphabet for right in alphabet]
    rng.shuffle(merges)
    vocab = {name: index for index, name in enumerate(alphabet + ["".join(merge) for merge in merges])}
    base = {"model": {"type": "BPE", "vocab": vocab, "merges": merges}, "decoder": samples.byte_level()}
    spell, nfc = samples.byte_level(regex=False), [samples.stage("NFC")]
    flagged = [samples.added("<w>", single_word=True), samples.added("<r>", rstrip=True)]
    classes = [rf"\p{{{name}}}" for name in ("L", "N", "M", "Lu", "Ll", "P", "S")] + [r"\s", r"\d"]
    checks = [(name, samples.pipeline([], [samples.split(name, "Removed"), spell]), "@") for name in classes]
    checks += [
        ("contractions", samples.pipeline([], [samples.split(samples.CONTRACTIONS[:-1], "Removed"), spell]), "'@"),
        ("Digits", samples.pipeline([], [samples.digits(True), spell]), "@@@"),
        ("Punctuation", samples.pipeline([], [samples.stage("Punctuation", behavior="Removed"), spell]), "@"),
        ("NFC", samples.pipeline(nfc, [samples.split(" "), spell]), "@ a\u0345@\u0334 @\u0307 \uac00@ @@ "),
        ("added tokens", {**samples.pipeline([], [spell]), "added_tokens": flagged}, " <w>@<r>@"),
    ]
    for name, changes, template in checks:
        count = compare(library, samples.overlay(base, changes), every_character(template), rng)
        print(f"every character, {name}: {count:,} ids agree", flush=True)


def check_file(library, path, options, rng):
    base = json.loads(path.read_text())
    families = samples.FALLBACK_FAMILIES if base["model"].get("byte_fallback") else samples.BYTE_LEVEL_FAMILIES
    variants = {"its own": {"model": {}}, **(families if options.families else {})}
    for name, changes in variants.items():
        texts = [samples.random_text(rng, rng.randrange(60)) for _ in range(options.texts)]
        texts += [samples.random_text(rng, 50000), *(file.read_bytes().decode() for file in options.text)]
        count = compare(library, samples.overlay(base, changes), texts, rng)
        print(f"{path} with {name} stages: {count:,} ids agree", flush=True)


def check_random_pipelines(library, options, rng):
    base, count, refused = samples.small_tokenizer(rng, 300), 0, 0
    for _ in range(options.pipelines):
        changes = {**samples.random_pipeline(rng), "decoder": rng.choice(samples.DECODERS)}
        texts = [samples.random_text(rng, rng.randrange(60)) for _ in range(20)]
        try:
            count += compare(library, samples.overlay(base, changes), texts, rng)
        except oarlock.TokenizerError as error:
            if "Metaspace" not in str(error) and "times longer" not in str(error):
                raise
            refused += 1
    print(f"{options.pipelines} random pipelines: {count:,} ids agree, and {refused} were refused")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="tokenizer.json files")
    parser.add_argument("--library", type=Path, default=Path("build/lib/liboarlock.so"))
    parser.add_argument("--families", action="store_true", help="also give each vocabulary other families' stages")
    parser.add_argument("--texts", type=int, default=2000, help="random texts for each")
    parser.add_argument("--text", type=Path, action="append", default=[], help="a file to encode as well")
    parser.add_argument("--pipelines", type=int, default=1000, help="random pipelines over a small vocabulary")
    parser.add_argument("--unicode", action="store_true", help="try every character on each stage")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    library, rng = oarlock.load_library(options.library), random.Random(options.seed)
    for path in options.files:
        check_file(library, path, options, rng)
    check_random_pipelines(library, options, rng)
    if options.unicode:
        check_unicode(library, rng)


if __name__ == "__main__":
    main()
