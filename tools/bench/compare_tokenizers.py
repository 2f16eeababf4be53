"""Times Oarlock's tokenizer and `tokenizers` in interleaved runs on one thread, and shows how Oarlock scales.

Times are the least processor time of the rounds. Each round opens the tokenizer anew, so caches start empty.
"""

import argparse
import ctypes
import os
import random
import re
import time
from collections.abc import Callable
from pathlib import Path

import oarlock_tokenizer as oarlock
import tokenizers

MEGABYTE = 1_000_000
BATCH_CHARACTERS = 4096


def peak_memory() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(work: Callable[[], object]) -> tuple[float, int]:
    """Its processor time, and how far it raises the process's memory."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    memory, start = peak_memory(), time.process_time()
    work()
    return time.process_time() - start, peak_memory() - memory


def run_ours(library: ctypes.CDLL, path: Path, text: str) -> tuple[float, int]:
    tokenizer, data = oarlock.Tokenizer(library, path), text.encode()
    return measure(lambda: tokenizer.encode(data))


def run_theirs(path: Path, texts: list[str]) -> float:
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_truncation()
    return measure(lambda: tokenizer.encode_batch_fast(texts, add_special_tokens=False))[0]


def compare(library: ctypes.CDLL, path: Path, text: str, rounds: int) -> None:
    # `tokenizers` is faster on a batch of short texts, though cutting them this way changes some ids.
    batch = [text[start : start + BATCH_CHARACTERS] for start in range(0, len(text), BATCH_CHARACTERS)]
    times = [
        (run_ours(library, path, text)[0], run_theirs(path, [text]), run_theirs(path, batch)) for _ in range(rounds)
    ]
    ours, whole, batched = (len(text.encode()) / MEGABYTE / min(column) for column in zip(*times, strict=True))
    print(
        f"  MB/s: Oarlock {ours:.1f}, tokenizers {whole:.1f} whole and {batched:.1f} in a batch; "
        f"{ours / max(whole, batched):.1f} times as fast"
    )


def show_scaling(library: ctypes.CDLL, path: Path, name: str, texts: list[str], rounds: int) -> None:
    runs = [[run_ours(library, path, text) for text in texts] for _ in range(rounds)]
    (seconds, memory), (long_seconds, long_memory) = (min(column) for column in zip(*runs, strict=True))
    print(
        f"  {name}: {seconds * 1000:.0f} ms and {memory / MEGABYTE:.1f} MB; "
        f"ten times as much: {long_seconds * 1000:.0f} ms and {long_memory / MEGABYTE:.1f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("files", nargs="+", type=Path, help="tokenizer.json files")
    parser.add_argument("--library", type=Path, default=Path("build/lib/liboarlock.so"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    library, text = oarlock.load_library(options.library), options.text.read_bytes().decode()
    # Drawn at random, since the cache would know the pieces of a repeated text.
    letters = "".join(random.Random(0).choices(list(filter(str.isalpha, text)), k=10 * MEGABYTE))
    shapes = {
        "the text": [text, text * 10],
        "a million of its letters, with no space": [letters[:MEGABYTE], letters],
        "one letter a million times": ["a" * MEGABYTE, "a" * 10 * MEGABYTE],
    }
    for path in options.files:
        print(path)
        compare(library, path, text, options.rounds)
        for name, texts in shapes.items():
            show_scaling(library, path, name, texts, options.rounds)


if __name__ == "__main__":
    main()
