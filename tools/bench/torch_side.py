"""The ranks of torch_train.py, which sleep between their timed runs."""

import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runs import HERE, Run, Setup


@dataclass(frozen=True)
class TorchSide:
    setup: Setup
    ranks: list[subprocess.Popen[bytes]]
    log: Path

    def ask(self, request: str) -> list[dict[str, Any]]:
        """Each rank's answer, in any order. One that has ended ends the benchmark, as the others would wait for it."""
        waiting, answers = [], []
        for rank in self.ranks:
            assert rank.stdin and rank.stdout
            waiting.append(rank.stdout)
            if rank.poll() is None:
                rank.stdin.write(f"{request}\n".encode())
        while waiting:
            ready = select.select(waiting, [], [])[0][0]
            waiting.remove(ready)
            if not (line := ready.readline()):
                sys.exit(f"{self.log.read_text(errors='replace')}\nA rank of PyTorch has ended.")
            answers.append(json.loads(line))
        return answers

    def train(self, steps: int) -> Run:
        answers = self.ask(f"steps {steps}")
        tokens = self.setup.batch * self.setup.seq_len
        records = [{"tokens_per_s": tokens / seconds} for seconds in answers[0]["seconds"]]
        return Run(records, max(answer["peak_rss"] for answer in answers))

    def limit(self) -> float:
        """The tokens/s of a step that was nothing but its matmuls, at the best rate of all ranks at once."""
        return sum(float(answer["tokens_per_s"]) for answer in self.ask("limit"))

    def stop(self) -> None:
        for rank in self.ranks:
            rank.kill()
            rank.wait()


@contextmanager
def start_torch(setup: Setup, inputs: Path, dtype: str, wrapper: str, mode: str) -> Iterator[TorchSide]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=inputs)))
        side = TorchSide(setup, [], folder / "log")
        log = stack.enter_context(side.log.open("a"))
        stack.callback(side.stop)
        command = [sys.executable, str(HERE / "torch_train.py"), *setup.step_options(inputs, dtype)]
        command += ["--ranks", str(setup.ranks), "--meeting", str(folder / "meeting")]
        command += ["--wrapper", wrapper, "--mode", mode]
        # With one thread for compiling, no pool of workers stays behind.
        environment = {**os.environ, "OMP_NUM_THREADS": str(setup.threads), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path.home() / ".cache/oarlock-bench"))
        for rank in range(setup.ranks):
            words, pipe = [*command, "--rank", str(rank)], subprocess.PIPE
            side.ranks.append(subprocess.Popen(words, bufsize=0, env=environment, stdin=pipe, stdout=pipe, stderr=log))
        yield side
