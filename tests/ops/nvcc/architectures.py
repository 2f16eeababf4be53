"""Usage: architectures.py CUOBJDUMP LIBRARY NVCC. Checks which GPUs a default build of the plug-in runs on."""

import subprocess
import sys

from sass import architectures

AMPERE, ADA, HOPPER, BLACKWELL = {80}, {89}, {90}, {100, 120}

program, library, nvcc = sys.argv[1:]
known = subprocess.run([nvcc, "--list-gpu-code"], capture_output=True, text=True, check=True).stdout.split()
wanted = {number for number in AMPERE | ADA | HOPPER | BLACKWELL if f"sm_{number}" in known}
if missing := wanted - architectures(program, library, "elf"):
    sys.exit(f"there is no machine code for {sorted(missing)}")
if max(wanted) not in architectures(program, library, "ptx"):
    sys.exit(f"there is no PTX for {max(wanted)}, from which a driver would compile for later GPUs")
