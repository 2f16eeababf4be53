"""Measures the memory that each ZeRO stage saves on this machine's processor, in f32 with AdamW.

`peak_bytes` is what Oarlock counts: tensors. The peak RSS is what the system counts, over the whole process from
start-up to the export, so it shows whether a saving is real. Needs a Python that has numpy.
"""

from runs import Run, Setup, check_setup, describe_processor, in_mib, make_parser, measure, temporary_inputs

STEPS = 3  # the second is the first that reuses the pool's blocks


def peak_bytes(run: Run) -> int:
    return max(int(step["peak_bytes"]) for step in run.steps)


def compare(run: Run, unsharded: Run) -> tuple[str, str]:
    """Its tensors as a share of the unsharded run's, and the share of that saving which shows in the RSS."""
    saved = peak_bytes(unsharded) - peak_bytes(run)
    shown = f"{(unsharded.peak_rss - run.peak_rss) / saved:.0%}" if saved > 0 else "-"
    return f"{peak_bytes(run) / peak_bytes(unsharded):.0%}", shown


def print_row(*cells: str) -> None:
    print("".join(f"{cell:>14}" for cell in cells), flush=True)


def main() -> None:
    parser = make_parser(__doc__, ranks=4, batch=4, seq_len=32)
    setup = Setup(**vars(parser.parse_args()))
    check_setup(parser, setup)
    print(f"{describe_processor()[0]}\n{setup.describe()}\n")
    print_row("--zero", "peak_bytes", "of --zero 0", "peak RSS", "saving in RSS")
    runs: list[Run] = []
    with temporary_inputs(setup, STEPS) as inputs:
        for zero in range(4):
            run = measure(setup, setup.oarlock_command(zero), inputs, "f32", STEPS)
            runs.append(run)
            share, shown = compare(run, runs[0])
            print_row(str(zero), in_mib(peak_bytes(run)), share, in_mib(run.peak_rss), shown)


if __name__ == "__main__":
    main()
