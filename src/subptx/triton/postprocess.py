"""Checking, repairing and optimising one cubin that Triton has built, before Triton caches it."""

from collections.abc import Sequence
from typing import NamedTuple

from subptx import policy
from subptx.api.check import check
from subptx.api.module import Module, load
from subptx.api.optimize import Optimized, optimize
from subptx.codec import codec_for
from subptx.errors import Error, Unsupported
from subptx.opt.optimizer import Outcome
from subptx.target import target_for
from subptx.verify.findings import Finding


class Postprocessed(NamedTuple):
    cubin: bytes
    outcome: str  # optimized, unchanged, hazard, repaired or failed
    warning: str = ""


def postprocess(cubin: bytes, name: str, repair: bool) -> Postprocessed:
    """Never raises: whatever goes wrong, the user's program must still run."""
    try:
        return _postprocess(cubin, name, repair)
    except Exception as error:
        return _failed(cubin, name, cause_of(error, name))


def cause_of(error: Exception, name: str) -> str:
    known = str(error).removeprefix("cubin: ").removeprefix(f"{name}: ")
    return known if isinstance(error, Error) else f"a fault in subptx: {error!r}"


def place_of(finding: Finding) -> str:
    """The source line of each of its instructions, or else the offset."""
    sites = filter(None, (finding.origin, finding.site))
    places = (f"{x.source.file}:{x.source.line}" if x.source else f"offset {x.offset:#x}" for x in sites)
    return " and ".join(dict.fromkeys(places)) or "its start"


def _failed(cubin: bytes, name: str, cause: str) -> Postprocessed:
    return Postprocessed(cubin, "failed", f"{name} runs as Triton built it: {cause}")


def _postprocess(cubin: bytes, name: str, repair: bool) -> Postprocessed:
    module = load(cubin)
    try:
        target_for(module.arch).require_measured(unverified=False)
    except Unsupported:
        return _failed(cubin, f"every kernel for {module.arch}", "subptx has not been verified on that GPU")
    result = _optimized(module, name)
    (kernel,) = result.kernels
    if kernel.findings:
        return _with_hazard(module, name, kernel.findings, repair)
    if kernel.changed:
        return Postprocessed(result.module.to_bytes(), "optimized")
    if kernel.outcome in (Outcome.UNSUPPORTED, Outcome.REFUSED):
        return _failed(cubin, name, kernel.reason)
    return Postprocessed(cubin, "unchanged")


def _optimized(module: Module, name: str) -> Optimized:
    """The user is waiting for the compiler, so only the cheap plans run. `tune` has the rest."""
    instructions = codec_for(module.arch).index_of(len(module.cubin.code(name)))
    return optimize(module, kernels=[name], budget=policy.TRITON_SECONDS * instructions, jobs=1)


def _with_hazard(module: Module, name: str, findings: Sequence[Finding], repair: bool) -> Postprocessed:
    first = findings[0]
    hazard = (
        f"the compiler's code for {name} has a hazard ({first.code}, at {place_of(first)}): {first.message}"
    )
    if repair and (repaired := check(module, kernels=[name], fix=True, jobs=1).module):
        faster = _optimized(repaired, name).module
        return Postprocessed(faster.to_bytes(), "repaired", f"{hazard}. It was repaired.")
    advice = "It could not be repaired." if repair else "subptx.triton.enable(repair=True) may repair it."
    return Postprocessed(module.to_bytes(), "hazard", f"{hazard}. Its results may be wrong. {advice}")
