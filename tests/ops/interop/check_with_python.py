"""check_with_python.py LIBRARY

Trades tensors with NumPy and PyTorch through DLPack, has them read our files, and compiles our header beside PyTorch's
dlpack.h. LIBRARY is liboarlock.so. Needs numpy, torch and safetensors, and so is not among CTest's tests.
"""

import ctypes
import gc
import itertools
import subprocess
import sys
import tempfile
import weakref
from ctypes import c_char_p, c_int, c_void_p, py_object
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

HERE = Path(__file__).parent
LIBRARY = ctypes.CDLL(sys.argv[1])
LOCAL = 3
VERSIONED, LEGACY = b"dltensor_versioned", b"dltensor"
USED = {name: b"used_" + name for name in (VERSIONED, LEGACY)}  # A capsule keeps only a pointer to its name.
capsule_new = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
capsule_rename = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


def call(name, *arguments, result=c_void_p):
    function = getattr(LIBRARY, f"olk_{name}_at")
    function.restype = result
    returned = function(b"check_with_python.py", 1, *arguments)
    return c_void_p(returned) if result is c_void_p else returned


def create_job():
    LIBRARY.olk_job_create.restype = c_void_p
    size_and_cpu = (ctypes.c_int64 * 2)(16, 1)
    return c_void_p(LIBRARY.olk_job_create(size_and_cpu, None))


def take(job, array, form):
    capsule = array.__dlpack__(max_version=(1, 0) if form == VERSIONED else None)
    managed = c_void_p(capsule_pointer(capsule, form))
    capsule_rename(capsule, USED[form])
    return call("from_dlpack" if form == VERSIONED else "from_dlpack_legacy", job, managed, None, LOCAL)


class Exported:
    def __init__(self, tensor, form):
        managed = call("to_dlpack" if form == VERSIONED else "to_dlpack_legacy", tensor, None)
        self.capsule = capsule_new(managed, form, None)

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return (1, 0)


def check_numpy(job, form):
    for dtype in ("f2", "f4", "f8", "i1", "i4", "i8", "u1", "?", "i2", "u2", "u4", "u8"):
        base = np.arange(24).reshape(2, 3, 4).astype(dtype)
        shared = [base, base.T, base[:, 1:, ::2], base[:, ::2, ::3], base[1, 2, 3, ...]]
        for index, view in enumerate([*shared, base[::-1, :, ::-3], base[:, :0]]):
            back = np.from_dlpack(Exported(take(job, view, form), form))
            assert back.shape == view.shape and (back == view).all(), (dtype, index)
            shares = index < len(shared) and dtype not in ("i2", "u2", "u4", "u8")
            assert np.shares_memory(back, base) == shares, (dtype, index)


def check_torch(job, form):
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.int64):
        base = torch.arange(24).reshape(2, 3, 4).to(dtype)
        for view, shared in ((base.permute(2, 0, 1)[1:], True), (base[0, 0].expand(5, 4), False)):
            back = torch.from_dlpack(Exported(take(job, view, form), form))
            assert back.dtype == dtype and torch.equal(back, view) and (back.data_ptr() == view.data_ptr()) == shared


def check_lifetimes(form):
    job, source = create_job(), np.arange(6, dtype=np.float32)
    alive = weakref.ref(source)
    imported = take(job, source, form)
    passed_on = np.from_dlpack(Exported(imported, form))
    doubled = torch.from_dlpack(Exported(call("add", imported, imported), form))
    del source
    assert LIBRARY.olk_job_destroy(job, None) == 0
    assert alive() is not None and (2 * passed_on == doubled.numpy()).all() and doubled[5] == 10
    del passed_on, doubled
    gc.collect()
    assert alive() is None


def check_files(job, folder):
    dtypes = ("float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64")
    tensors = {name: torch.arange(15).reshape(5, 3).to(getattr(torch, name)).T for name in dtypes}
    tensors |= {"größe/scalar": torch.tensor(2.5), "empty": torch.zeros(0, 2)}
    names = [c_char_p(name.encode()) for name in tensors]
    handles = [take(job, tensor, VERSIONED) for tensor in tensors.values()]
    named = (c_void_p * (2 * len(names)))(
        *(ctypes.cast(word, c_void_p) for pair in zip(names, handles, strict=True) for word in pair)
    )
    for file, form in (("a.npz", 0), ("b.npz", 3), ("c.safetensors", 0)):
        assert call("tensors_save", job, bytes(folder / file), named, len(names), form, result=c_int) == 0
    for (name, tensor), handle in zip(tensors.items(), handles, strict=True):
        assert call("tensor_save", handle, bytes(folder / "d.npy"), result=c_int) == 0
        expected = (tensor.float() if name == "bfloat16" else tensor).numpy()
        for array in (np.load(folder / "a.npz")[name], np.load(folder / "b.npz")[name], np.load(folder / "d.npy")):
            np.testing.assert_array_equal(array, expected, strict=True)
        torch.testing.assert_close(safetensors.torch.load_file(folder / "c.safetensors")[name], tensor, rtol=0, atol=0)


def check_header():
    of_pip, of_conda = Path(torch.__file__).parent, Path(sys.prefix)
    header = next(path for root in (of_pip, of_conda) for path in root.glob("include/ATen/dlpack.h"))
    for language, order in itertools.product((["c", "-std=c99"], ["c++"]), ("FIRST", "LAST")):
        flags = ["-fsyntax-only", "-Wall", "-Werror", f"-DDLPACK_{order}", f'-DDLPACK_HEADER="{header}"']
        subprocess.run(
            ["cc", "-x", *language, *flags, f"-I{HERE}/../../../include", HERE / "beside_dlpack.c"], check=True
        )


def main():
    job = create_job()
    for form in (VERSIONED, LEGACY):
        check_numpy(job, form)
        check_torch(job, form)
        check_lifetimes(form)
    with tempfile.TemporaryDirectory() as folder:
        check_files(job, Path(folder))
    assert LIBRARY.olk_job_destroy(job, None) == 0
    check_header()
    print(f"NumPy {np.__version__} and PyTorch {torch.__version__} agree")


if __name__ == "__main__":
    main()
