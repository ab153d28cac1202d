"""The test corpus: open-source kernels, compiled by ptxas 12.8 and 13.x. Run `python -m tools.corpus`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORPUS = ROOT / ".cache" / "corpus"


def cubins() -> list[Path]:
    """The cubins that have been built, as <group>/<name>.<ptxas release>.cubin."""
    return sorted(CORPUS.glob("*/*.cubin"))
