#!/usr/bin/env python3
"""Compares `oarlock topo` with hwloc's own tools, on files of hwloc's XML.

Usage: check-topology.py OARLOCK FILE.xml...
"""

import itertools
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass
class Device:
    pci_class: str
    vendor: str
    bridges: list[str]
    interfaces: list[str]


def run(*words: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return subprocess.run(words, capture_output=True, text=True, check=False, env=environment)


def lstopo(path: str, *options: str) -> subprocess.CompletedProcess[str]:
    return run("lstopo-no-graphics", "--if", "xml", "--input", path, *options)


def calc(path: str, *words: str, options: tuple[str, ...] = ()) -> list[int]:
    answer = run("hwloc-calc", *options, "--if", "xml", "--input", path, *words).stdout
    return sorted(int(number) for number in re.findall(r"\d+", answer))


def near(path: str, kind: str, pci: str, *options: str) -> list[int]:
    return calc(path, "--physical-output", "--intersect", kind, f"pci={pci}", options=options)


def read_devices(path: str) -> dict[str, Device]:
    """lstopo shows the tree by indenting."""
    devices: dict[str, Device] = {}
    above: list[str] = []
    for line in lstopo(path, "--verbose").stdout.splitlines():
        above[(len(line) - len(line.lstrip())) // 2 :] = [line.strip()]
        found = [re.match(r"(?:PCI|NVSwitch)\S* L#.*busid=(\S+) id=(\w+):\w+ class=(\w+)", text) for text in above[-2:]]
        if found[-1]:
            bridges = [text for text in above if re.match("(Host|PCI)Bridge", text)]
            devices[found[-1][1]] = Device(found[-1][3], found[-1][2], bridges, [])
        elif found[0]:
            devices[found[0][1]].interfaces += re.findall(r'"([^"]+)"$', line)
    return devices


def read_rates(path: str, devices: dict[str, Device]) -> dict[tuple[str, str], int]:
    """MB/s between GPUs. hwloc's closure over NVSwitches drops the direct links."""
    owner = {name: pci for pci, device in devices.items() for name in device.interfaces}
    text = lstopo(path, "--distances").stdout
    text += lstopo(path, "--distances", "--distances-transform", "transitive-closure").stdout
    rates = {}
    for matrix in re.findall(r"name (?:NVLink|XGMI)Bandwidth.*\n((?: .*\n)+)", text):
        header, *rows = (line.split() for line in matrix.splitlines())
        for row in rows:
            for column, rate in zip(header[1:], row[1:], strict=True):
                if row[0] in owner and column in owner and int(rate) > 0:
                    rates[owner[row[0]], owner[column]] = int(rate)
    return rates


def bus_link(first: Device, second: Device, same_node: bool) -> str:
    shared = set(first.bridges) & set(second.bridges)
    if not shared:
        return "NODE" if same_node else "SYS"
    if len(shared) == 1:
        return "PHB"
    return "PIX" if max(len(first.bridges), len(second.bridges)) <= len(shared) + 1 else "PXB"


def comparisons(path: str, ours: Json) -> list[tuple[str, Any, Any]]:
    devices = read_devices(path)
    gpus = [
        pci
        for pci, device in devices.items()
        if device.pci_class.startswith("03")
        and (device.vendor == "10de" or (device.vendor, device.pci_class) == ("1002", "0380"))
    ]
    nics = [pci for pci, device in devices.items() if device.pci_class.startswith("02") and device.interfaces]
    rows: list[tuple[str, Any, Any]] = [
        ("CPUs", ours["cpus"], calc(path, "--physical-output", "--intersect", "pu", "all")),
        ("GPUs", [gpu["pci"] for gpu in ours["gpus"]], sorted(gpus)),
        ("NICs", [nic["pci"] for nic in ours["nics"]], sorted(nics)),
    ]
    for key, kind in (("packages", "package"), ("numa_nodes", "numanode"), ("cores", "core")):
        rows.append((key, len(ours[key]), len(lstopo(path, "--only", kind).stdout.splitlines())))
    for device in ours["gpus"] + ours["nics"]:
        rows.append((f"CPUs near {device['pci']}", device["cpus"], near(path, "pu", device["pci"])))

    nodes = {pci: near(path, "numanode", pci, "--disallowed") for pci in gpus + nics}
    rates = read_rates(path, devices)
    links = {(link["from"], link["to"]): link for link in ours["links"]}
    for first, second in itertools.combinations(sorted(gpus) + sorted(nics), 2):
        link = links.get((first, second), {})
        if rates.get((first, second)):
            rows.append((f"{first} to {second}", link.get("bytes_per_second"), 1e6 * rates[first, second]))
        else:
            expected = bus_link(devices[first], devices[second], nodes[first] == nodes[second])
            rows.append((f"{first} to {second}", link.get("link"), expected))
    return rows


def check(oarlock: str, path: str) -> bool:
    result = run(oarlock, "topo", "--json", "--input", path)
    if result.returncode != 0:
        agrees = result.returncode == 2 and lstopo(path).returncode != 0
        print(f"{'refused, as by lstopo' if agrees else 'FAILED'}: {result.stderr.strip()}")
        return agrees
    ours = json.loads(result.stdout)
    rows = comparisons(path, ours)
    wrong = [row for row in rows if row[1] != row[2]]
    print(f"{'FAILED' if wrong else 'ok'}: {path}: {len(ours['gpus'])} GPUs, {len(rows)} facts compared")
    for what, found, expected in wrong:
        print(f"  {what}: {found}, but hwloc gives {expected}")
    return not wrong


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    verdicts = [check(sys.argv[1], name) for name in sys.argv[2:]]
    sys.exit(0 if all(verdicts) else 1)
