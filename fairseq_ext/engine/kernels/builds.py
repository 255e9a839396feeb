"""The instruction sets that the kernels are built for. setup.py runs this file on its own."""

import hashlib
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("c")
# Not -ffast-math: it would fold the rounding trick away, and switch denormals off for the process.
COMMON_FLAGS = "-O3 -g0 -fopenmp -fno-math-errno -fno-trapping-math -fno-strict-aliasing -mfma"
_AVX512 = "-march=cascadelake -mtune=icelake-server -mavx512bf16 -mprefer-vector-width=512"


class Build(NamedTuple):
    flags: str
    needs: tuple[str, ...]  # As `torch.cpu.get_capabilities` names them.
    bf16_needs: str | None = None
    adds_in_16_bits: bool = False  # 32 products at a time.

    @property
    def largest_weight(self) -> int:
        """The largest magnitude that all int8 weights may have at once without an overflow."""
        return 31 if self.adds_in_16_bits else 127


# The fastest first.
BUILDS = {
    "amx": Build(
        f"{_AVX512} -mamx-tile -mamx-int8 -mamx-bf16 -DWITH_AMX",
        ("avx512_vnni", "amx_tile", "amx_int8", "amx_bf16"),
        "amx_bf16",
    ),
    "avx512_vnni": Build(_AVX512, ("avx512_vnni",), "avx512_bf16"),
    "avx_vnni": Build("-march=haswell -mavxvnni", ("avx2", "avx_vnni")),
    "avx2": Build("-march=haswell", ("avx2", "fma3"), adds_in_16_bits=True),
}


def sources() -> list[Path]:
    return sorted(FOLDER.glob("*.[ch]"))


def source_hash() -> str:
    """Hash the C sources. A library holds this hash, so that an outdated one is not used."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources())).hexdigest()[:16]
