"""What the corpus holds, cheapest first."""

from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from tools.corpus import ROOT

OWN = ROOT / "tests" / "kernels"
LIBRARIES = Path(__file__).parent / "cuda"

LOST_COPY = "wgmma_lost_copy"
"""Older releases of ptxas give this kernel a real hazard, and the corpus holds correct code only."""

CUTLASS_EXAMPLES = {
    "simt_gemm": "00_basic_gemm/basic_gemm.cu",
    "simt_cute": "cute/tutorial/sgemm_2.cu",
    "simt_batched": "05_batched_gemm/batched_gemm.cu",
    "simt_quaternion": "21_quaternion_gemm/quaternion_gemm.cu",
    "hopper_wgmma": "cute/tutorial/hopper/wgmma_sm90.cu",
    "hopper_wgmma_tma": "cute/tutorial/hopper/wgmma_tma_sm90.cu",
    "hopper_warp_specialized": "48_hopper_warp_specialized_gemm/48_hopper_warp_specialized_gemm.cu",
    "hopper_fp8": "54_hopper_fp8_warp_specialized_gemm/54_hopper_fp8_warp_specialized_gemm.cu",
    "hopper_sparse": "62_hopper_sparse_gemm/62_hopper_sparse_gemm.cu",
}
NATIVE = ("forms",)
"""Compiled afresh for each architecture."""
HOPPER_ONLY = (
    *(name for name in CUTLASS_EXAMPLES if name not in ("simt_gemm", "simt_cute", "simt_batched")),
    *("cub_sort", "thrust_algorithms", "forms_debug", "forms_lineinfo", "forms_rdc"),
    *("hgemm_wgmma", "tile_gemm", "tile_gemm_slow", "wgmma_reload", "wgmma_two_sets"),
)
"""What other architectures' corpora leave out: it needs Hopper, or takes long."""


class Recipe(NamedTuple):
    """How one CUDA file becomes PTX, and that PTX a cubin."""

    group: str
    name: str
    source: Path
    nvcc: tuple[str, ...] = ()
    ptxas: tuple[str, ...] = ()


def own() -> list[Recipe]:
    """The tests' kernels, their slow variants, and builds with each kind of metadata."""
    sources = [path for path in sorted(OWN.glob("*.cu")) if path.stem != LOST_COPY]
    forms = OWN / "forms.cu"
    return [
        Recipe("own", "forms_lineinfo", forms, ("-lineinfo",), ("-lineinfo",)),
        *(Recipe("own", path.stem, path) for path in sources),
        Recipe("own", "forms_debug", forms, ("-G",), ("-g", "--dont-merge-basicblocks", "--return-at-end")),
        Recipe("own", "forms_rdc", forms, ("-rdc=true",), ("-c",)),
        Recipe("own", "flow_lineinfo", OWN / "flow.cu", ("-lineinfo",), ("-lineinfo",)),
        Recipe("own", "flow_rdc", OWN / "flow.cu", ("-rdc=true",), ("-c",)),
        *(
            Recipe("own", f"{path.stem}_slow", path, ("-DSLOW=1",))
            for path in sources
            if "SLOW" in path.read_text()
        ),
    ]


def benchmarks() -> list[Recipe]:
    """The benchmarks' kernels, which only the other architectures' corpora hold."""
    sources = sorted((ROOT / "benchmarks" / "kernels").glob("*.cu"))
    return [Recipe("benchmarks", path.stem, path) for path in sources]


def libraries() -> list[Recipe]:
    """CUB and Thrust algorithms."""
    return [Recipe("cccl", path.stem, path) for path in sorted(LIBRARIES.glob("*.cu"))]


def cutlass() -> list[Recipe]:
    """CUTLASS's SIMT and Hopper examples."""
    tree = Path(str(distribution("nvidia-cutlass").locate_file("cutlass_library/source")))
    folders = ("include", "tools/util/include", "examples/common")
    options = ("--expt-relaxed-constexpr", "-DNDEBUG", "-w", *(f"-I{tree / folder}" for folder in folders))
    return [
        Recipe("cutlass", name, tree / "examples" / path, options) for name, path in CUTLASS_EXAMPLES.items()
    ]
