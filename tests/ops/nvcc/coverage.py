"""Usage: coverage.py LOGS. Fails, naming them, if the plug-in has kernels that no test ran on the PTX interpreter."""

import sys
from pathlib import Path

from launches import kernel_names, read_launches

launches = read_launches(Path(sys.argv[1]))
kernels = {launch.symbol for launch in launches}
missed = kernels - {launch.symbol for launch in launches if launch.threads}
for name in sorted(kernel_names(list(missed)).values()):
    print(f"no test on a ptx device launches {name}")
print(f"{len(kernels) - len(missed)} of {len(kernels)} kernels were launched")
sys.exit(bool(missed) or not kernels)
