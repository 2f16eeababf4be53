#!/usr/bin/env python3
"""Checks a run's event file with TensorBoard's own readers, and its report.html in Chromium.

Needs pip's tensorboard and playwright, and a chromium on the PATH. Run `oarlock report DIR` first.
"""

import argparse
import json
import math
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util import tensor_util

METRICS = ("loss", "val_loss", "grad_norm", "lr", "tokens_per_s", "peak_bytes")
VIEWS = {"wide": (1280, False), "narrow": (390, False), "dark": (1280, True)}

Curve = list[tuple[int, float]]


def curves_of_metrics(run: Path) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    with (run / "metrics.jsonl").open() as lines:
        for line in map(json.loads, lines):
            scalars = {f"run/{key}": line[key] for key in METRICS if key in line}
            scalars |= {f"seconds/{phase}": seconds for phase, seconds in line.get("seconds", {}).items()}
            for tag, value in scalars.items():
                curves.setdefault(tag, []).append((line["step"], math.nan if value is None else value))
    return curves


def same_curve(found: Curve, expected: Curve) -> bool:
    return [step for step, _ in found] == [step for step, _ in expected] and all(
        math.isclose(a, b, rel_tol=1e-6) or (math.isnan(a) and math.isnan(b))
        for (_, a), (_, b) in zip(found, expected, strict=True)
    )


def check_events(run: Path) -> list[str]:
    """The first reader is the one that scripts use, and the second the server's."""
    scalars = event_accumulator.EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    tensors = plugin_event_accumulator.EventAccumulator(str(run), tensor_size_guidance={"scalars": 0}).Reload()
    readings = [
        {tag: [(each.step, each.value) for each in scalars.Scalars(tag)] for tag in scalars.Tags()["scalars"]},
        {
            tag: [(each.step, tensor_util.make_ndarray(each.tensor_proto).item()) for each in tensors.Tensors(tag)]
            for tag in tensors.Tags()["tensors"]
        },
    ]
    expected = curves_of_metrics(run)
    print(f"TensorBoard: {sum(map(len, readings[0].values()))} values of {len(readings[0])} tags")
    return [
        f"TensorBoard's {tag} is not that of metrics.jsonl"
        for reading in readings
        for tag in sorted(expected.keys() | reading.keys())
        if not same_curve(reading.get(tag, []), expected.get(tag, []))
    ]


def check_view(browser: Browser, report: Path, view: str, screenshot: Path) -> list[str]:
    width, dark = VIEWS[view]
    page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme="dark" if dark else "light")
    address = report.resolve().as_uri()
    faults: list[str] = []
    page.on("console", lambda message: faults.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: faults.append(f"script: {error}"))
    page.on("request", lambda request: None if request.url == address else faults.append(f"loads {request.url}"))
    page.goto(address)
    page.screenshot(path=screenshot, full_page=True)
    for control in page.locator("button, input, summary").all():
        control.click()
    for chart in page.locator(".chart").all():
        chart.hover()
        if not chart.locator(".tip").is_visible():
            faults.append(f"the chart of {chart.get_attribute('data-chart')} shows nothing under the pointer")
    if page.evaluate("document.documentElement.scrollWidth") > width:
        faults.append("the page is wider than the window")
    page.close()
    print(f"Chromium: {screenshot}")
    return [f"{view}: {fault}" for fault in faults]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="train's --out")
    parser.add_argument("--screenshots", type=Path, default=Path(), help="a folder for them (default: this one)")
    options = parser.parse_args()
    faults = check_events(options.run) if any(options.run.glob("events.out.tfevents.*")) else []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for view in VIEWS:
            screenshot = options.screenshots / f"{options.run.resolve().name}-{view}.png"
            faults += check_view(browser, options.run / "report.html", view, screenshot)
    print("\n".join(faults) or "all is well")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
