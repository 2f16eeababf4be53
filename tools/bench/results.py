"""The results of the benchmarks against PyTorch, as compare.py saves them, and their ratios."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass
class Side:
    name: str
    wrapper: str | None  # PyTorch's; None for Oarlock
    tokens_per_s: list[float] = field(default_factory=list)  # in each round that it ran
    peak_rss: int = 0  # bytes of the largest rank


@dataclass
class Outcome:
    """One benchmark in one dtype."""

    processor: str
    model: str
    dtype: str
    ranks: int
    threads: int
    batch: int
    seq_len: int
    sides: list[Side]
    limit_tokens_per_s: list[float] = field(default_factory=list)  # in each round

    def ours(self) -> list[Side]:
        return [side for side in self.sides if side.wrapper is None]

    def best_of_torch(self) -> list[Side]:
        """Each wrapper's fastest mode, of those that ran to the end."""
        rounds = max(len(side.tokens_per_s) for side in self.sides)
        finishers = [side for side in self.sides if side.wrapper and len(side.tokens_per_s) == rounds]
        slowest_first = sorted(finishers, key=lambda side: median(side.tokens_per_s))
        return list({side.wrapper: side for side in slowest_first}.values())


def by_round(rates: list[float], others: list[float]) -> list[float]:
    """The ratio in each round that both have."""
    return [rate / other for rate, other in zip(rates, others, strict=False)]


def with_spread(values: list[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})" if values else "-"


def save(outcomes: list[Outcome], path: Path) -> None:
    path.write_text(json.dumps([asdict(outcome) for outcome in outcomes], indent=1) + "\n")


def load(path: Path) -> list[Outcome]:
    saved = json.loads(path.read_bytes())
    return [Outcome(**{**fields, "sides": [Side(**side) for side in fields["sides"]]}) for fields in saved]
