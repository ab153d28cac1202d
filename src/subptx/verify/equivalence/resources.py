"""What two builds of a kernel must agree on outside the code: parameters, memory, barriers and registers."""

from subptx.target import target_for
from subptx.target.machine import WARP
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program

_FIELDS = {
    "arch": "architecture",
    "parameters": "parameter list",
    "shared_bytes": "static shared memory size",
    "local_bytes": "stack frame size",
    "barriers": "barrier count",
    "max_threads": "largest block size",
    "required_threads": "required block size",
    "entry": "role as a kernel or a device function",
}


def differing(what: str) -> Finding:
    """The finding that something outside the code is not the original's."""
    return Finding(Code.DIFFERENT_RESOURCES, f"{what} is not the original's", "rebuild it from the original")


def compare_resources(new: Program, old: Program, block_size: int | None) -> list[Finding]:
    """The differences that a launch could notice. `block_size` promises that no block will be larger."""
    findings = [
        differing(f"the {words}")
        for name, words in _FIELDS.items()
        if getattr(new.kernel, name) != getattr(old.kernel, name)
    ]
    if new.kernel.registers != old.kernel.registers and (reason := _register_objection(new, old, block_size)):
        findings.append(differing(f"the register count, {reason},"))
    return findings


def _register_objection(new: Program, old: Program, block_size: int | None) -> str | None:
    """Why NEW cannot declare another number of registers than OLD does."""
    if old.resizes:
        return "which sizes the pool of setmaxnreg"
    if old.departures or not old.kernel.entry:
        return "which it shares with functions outside its section"
    machine = target_for(old.kernel.arch).machine
    largest = min(old.kernel.max_threads or machine.max_threads, block_size or machine.max_threads)
    for threads in range(largest, 0, -WARP):
        if old.kernel.registers <= machine.registers_for(threads) < new.kernel.registers:
            return f"which is now too high for a block of {threads} threads"
    return None
