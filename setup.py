"""Builds the CPU kernels. The package's metadata lives in pyproject.toml."""

import os
import platform
import runpy

from setuptools import Extension, setup

KERNELS = runpy.run_path("fairseq_ext/engine/kernels/builds.py")


def extension(name, flags):
    """A plain library, which ctypes loads. Without a compiler the package installs all the same."""
    return Extension(
        f"fairseq_ext.engine.kernels.c.{name}",
        ["fairseq_ext/engine/kernels/c/kernels.c"],
        depends=[os.path.relpath(path) for path in KERNELS["sources"]()],
        define_macros=[("SOURCE_HASH", f'"{KERNELS["source_hash"]()}"')],
        extra_compile_args=f"{KERNELS['COMMON_FLAGS']} {flags}".split(),
        extra_link_args=["-fopenmp"],
        libraries=["m"],
        optional=True,
        py_limited_api=True,
    )


builds = KERNELS["BUILDS"] if platform.machine() == "x86_64" else {}
setup(
    ext_modules=[extension(name, build.flags) for name, build in builds.items()],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
