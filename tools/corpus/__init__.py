"""The test corpus: open-source kernels, compiled by ptxas 12.8 and 13.x. Run `python -m tools.corpus`."""

from importlib.metadata import distribution
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT / ".cache" / "corpus"
HOPPER = "sm_90a"
RELATIVES = {
    "sm_70": "sm_75",
    "sm_87": "sm_86",
    "sm_103a": "sm_100a",
    "sm_110a": "sm_100a",
    "sm_121a": "sm_120a",
}
"""Architectures that borrow the PTX that is made for a close relative, and that relative."""
OTHERS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_100a", "sm_120a", *RELATIVES)
RETIRED = ("sm_50", "sm_52", "sm_53", "sm_60", "sm_61", "sm_62")
"""The architectures from before Volta. They are built from the PTX of later ones."""
DROPPED = (*RETIRED, "sm_70")
"""The architectures that CUDA 13 has dropped. Triton's ptxas builds them."""


def in_triton(tool: str) -> Path:
    """The ptxas or nvdisasm of CUDA 12.8, which Triton's wheel holds."""
    return Path(str(distribution("triton").locate_file(f"triton/backends/nvidia/bin/{tool}")))


def folder_of(arch: str) -> Path:
    """Where an architecture's corpus is."""
    return CORPUS if arch == HOPPER else CORPUS.with_name(f"corpus-{arch}")


def cubins(arch: str = HOPPER) -> list[Path]:
    """The cubins that have been built, as <group>/<name>.<ptxas release>.cubin."""
    return sorted(folder_of(arch).glob("*/*.cubin"))
