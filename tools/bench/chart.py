"""Draws the results of `compare.py --json` as an SVG: each benchmark's fastest sides, as shares of the matmul limit."""

import argparse
from html import escape
from pathlib import Path
from statistics import median

from results import Outcome, Side, by_round, load

# Each has a contrast of at least 3.5 on white and on near-black, so the chart needs no background of its own.
INK, OURS, THEIRS = "#737c87", "#2f7de1", "#b8741a"
LEFT, LABEL, FULL_BAR = 170, 200, 380  # FULL_BAR is the length at the limit
TOP, LINE, BAR, GAP = 34, 21, 14, 12


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def title(outcome: Outcome) -> str:
    workers = f"{counted(outcome.ranks, 'rank')} of {counted(outcome.threads, 'thread')}"
    return f"{outcome.model} in {outcome.dtype}: {counted(outcome.batch, 'sequence')} of {outcome.seq_len:,}, {workers}"


def draw_side(outcome: Outcome, side: Side, y: float, remark: str = "") -> list[str]:
    """A bar to the median, over a line through the range of the rounds."""
    shares = by_round(side.tokens_per_s, outcome.limit_tokens_per_s)
    least, middle, most = (FULL_BAR * share for share in (min(shares), median(shares), max(shares)))
    name, colour = (side.name, THEIRS) if side.wrapper else (f"Oarlock {side.name}", OURS)
    label = f"{median(shares):.0%}, {median(side.tokens_per_s):,.0f} tokens/s{remark}"
    return [
        text(LEFT - 8, y + BAR - 3, name, 'text-anchor="end"'),
        f'<rect x="{LEFT}" y="{y}" width="{middle:.1f}" height="{BAR}" fill="{colour}" opacity="0.7"/>',
        f'<path d="M{LEFT + least:.1f} {y + BAR / 2}H{LEFT + most:.1f}" stroke="{colour}" stroke-width="3"/>',
        text(LEFT + max(most, FULL_BAR) + 8, y + BAR - 3, label, f'fill="{colour}"'),
    ]


def draw(outcomes: list[Outcome]) -> str:
    shapes, y = [], TOP
    for outcome in outcomes:
        ours, theirs = (
            max(sides, key=lambda side: median(side.tokens_per_s))
            for sides in (outcome.ours(), outcome.best_of_torch())
        )
        ratio = median(by_round(ours.tokens_per_s, theirs.tokens_per_s))
        shapes.append(text(0, y + BAR - 3, title(outcome), 'font-weight="bold"'))
        shapes.append(f'<path d="M{LEFT + FULL_BAR} {y + LINE - 3}v{2 * LINE}" stroke="{INK}"/>')
        shapes += draw_side(outcome, ours, y + LINE, f", {ratio:.2f}×") + draw_side(outcome, theirs, y + 2 * LINE)
        y += 3 * LINE + GAP
    processors = ", ".join(dict.fromkeys(outcome.processor for outcome in outcomes))
    height = y + LINE
    shares = (by_round(side.tokens_per_s, outcome.limit_tokens_per_s) for outcome in outcomes for side in outcome.sides)
    width = round(LEFT + FULL_BAR * max(1, *map(max, shares)) + LABEL)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"',
            f' font-family="sans-serif" font-size="12" fill="{INK}">',
            "<title>Oarlock and PyTorch as shares of the matmul limit</title>",
            text(0, 16, "Training speed as a share of the matmul limit", 'font-size="15" font-weight="bold"'),
            text(LEFT + FULL_BAR, TOP + BAR - 3, "limit", 'text-anchor="middle"'),
            *shapes,
            text(0, height - 8, f"{processors}. Bars are medians, and lines the range of the rounds."),
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="in the order to draw them")
    parser.add_argument("--out", type=Path, required=True, help="the SVG")
    options = parser.parse_args()
    outcomes = []
    for path in options.results:
        try:
            outcomes += load(path)
        except (OSError, ValueError, TypeError, KeyError) as problem:
            parser.error(f"cannot read {path} as compare.py's results: {problem}")
        if not all(outcome.limit_tokens_per_s for outcome in outcomes):
            parser.error(f"{path} has a benchmark with no side of PyTorch's, and so no limit")
    options.out.write_text(draw(outcomes), encoding="utf-8")


if __name__ == "__main__":
    main()
