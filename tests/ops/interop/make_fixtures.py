"""Writes the files in made/ with NumPy and safetensors.

Except in odd.npz, each array counts 0 to 23 in the shape [2, 3, 4], less 12 if its type has a sign.
"""

import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

TYPES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")


def counting(dtype):
    return (np.arange(24).reshape(2, 3, 4) - (0 if "u" in dtype else 12)).astype(dtype)


def main():
    folder = Path(__file__).with_name("made")
    folder.mkdir(exist_ok=True)
    np.save(folder / "plain.npy", counting("f4"))
    for version in (2, 3):
        with open(folder / f"version-{version}.npy", "wb") as file:
            np.lib.format.write_array(file, np.asfortranarray(counting(">f8")), (version, 0))

    arrays = {f"<{dtype}": counting(f"<{dtype}") for dtype in TYPES}
    arrays |= {f">{dtype}": np.asfortranarray(counting(f">{dtype}")) for dtype in TYPES}
    np.savez_compressed(folder / "types.npz", **arrays)

    odd = {
        "objects": np.array([[1], [2, 3]], object),
        "complex": np.zeros(2, np.complex64),
        "structured": np.zeros(2, [("x", "f4"), ("y", "i4")]),
        "strings": np.array(["a"]),
        "dates": np.zeros(1, "M8[s]"),
        "long": np.zeros(1, np.longdouble),
        "seven": np.zeros((1,) * 7),
        "huge": np.array([2**63], np.uint64),
        "scalar": np.float64(2.5),
        "empty": np.zeros((0, 3), np.float32),
        "größe/bools": np.array([True, False, True]),
        "extremes": np.array([65535, 32768], np.uint16),
    }
    np.savez(folder / "odd.npz", **odd)
    np.savez(folder / "nothing.npz")

    # As for files over 2 GiB, with ZIP64's records in the directory too.
    zipfile.ZIP64_LIMIT = 0
    np.savez(folder / "zip64.npz", counting("f4"))

    tensors = {dtype: torch.from_numpy(counting(dtype)) for dtype in TYPES}
    tensors["bf16"] = tensors["f4"].bfloat16()
    safetensors.torch.save_file(tensors, folder / "types.safetensors")


if __name__ == "__main__":
    main()
