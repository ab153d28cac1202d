"""The hazard checker: every way in which a kernel's registers can be touched at the wrong time."""

from subptx.errors import Unsupported
from subptx.ir import Kernel
from subptx.verify.findings import Finding
from subptx.verify.hazards.latencies import Distances, Gaps
from subptx.verify.hazards.legality import find_faults, find_flaws
from subptx.verify.hazards.reuse import StaleReuse
from subptx.verify.hazards.scoreboards import EarlyWaits, LateAccesses
from subptx.verify.hazards.uninitialized import find_uninitialized
from subptx.verify.program import Program


def find_hazards(kernel: Kernel, uninitialized: bool = False) -> list[Finding]:
    """The hazards on every path, in the order of the code. Raises Unsupported rather than guess.

    With `uninitialized`, reads of registers that nothing writes are reported too.
    """
    try:
        program = Program(kernel)
        findings = hazards_in(program)
        faulty = {finding.offset for finding in findings}
        more = find_uninitialized(program) if uninitialized else []
        return sorted(findings + [x for x in more if x.offset not in faulty], key=lambda x: x.offset)
    except Unsupported:
        if flaws := find_flaws(kernel):
            return flaws
        raise


def hazards_in(program: Program) -> list[Finding]:
    """The hazards of a kernel that has been laid out already, in the order of the code."""
    findings = find_faults(program)
    for rule in (Distances, Gaps, LateAccesses, EarlyWaits, StaleReuse):
        findings += rule(program).run()
    return sorted(findings, key=lambda finding: finding.offset)
