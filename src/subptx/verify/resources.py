"""What must agree outside the code."""

from subptx.ir import Kernel
from subptx.target.machine import machine_for
from subptx.verify.findings import Code, Finding
from subptx.verify.limits import limit_set_by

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


def compare_resources(new: Kernel, old: Kernel) -> list[Finding]:
    """The differences that a launch could notice."""
    findings = [
        differing(f"the {words}")
        for name, words in _FIELDS.items()
        if getattr(new, name) != getattr(old, name)
    ]
    if new.registers != old.registers and any(limit_set_by(each.operation) for each in old.instructions):
        findings.append(differing("the register count, which sizes the pool of setmaxnreg,"))
    threads = new.required_threads
    if threads and new.registers > max(old.registers, machine_for(new.arch).registers_for(threads)):
        findings.append(differing("the register count, which is now too high for its block size,"))
    return findings
