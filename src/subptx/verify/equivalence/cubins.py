"""The proof for whole files: a kernel's code, its metadata, and those of every function that it reaches."""

from subptx.errors import Unsupported, within
from subptx.ir import Kernel, Operation
from subptx.module import Cubin
from subptx.verify.equivalence import compare
from subptx.verify.equivalence.metadata import Facts, Metadata
from subptx.verify.equivalence.resources import differing
from subptx.verify.findings import Finding


class Comparison:
    """NEW against OLD, a kernel at a time. `block_size` promises that no block will have more threads."""

    def __init__(self, new: Cubin, old: Cubin, block_size: int | None = None) -> None:
        self._new, self._old, self._block_size = Metadata(new), Metadata(old), block_size
        with within(new.source):
            ours = self._new.common
        with within(old.source):
            theirs = self._old.common
        self._common = _differences(ours, theirs)
        self._callees: dict[str, list[Finding]] = {}

    def kernel(self, name: str) -> list[Finding]:
        """What stands against this kernel's equivalence; empty where it is proved."""
        if name not in self._new.cubin.names or name not in self._old.cubin.names:
            return [differing("the set of kernels")]
        findings = self._function(name) + self._common
        for callee in sorted(self._reached_from(name)):
            for finding in self._callee(callee)[:1]:
                message = f"it can reach {callee}, where {finding.message}"
                findings.append(Finding(finding.code, message, finding.fix))
        return findings

    def _function(self, name: str) -> list[Finding]:
        new, old = self._new, self._old
        ours, theirs = new.cubin.kernel(name), old.cubin.kernel(name)
        findings = compare(ours, theirs, new.patches(name), old.patches(name), self._block_size)
        # Whatever is wrong with the code usually moves its marks too, which would tell nothing new.
        findings = findings or _differences(new.of_function(name), old.of_function(name))
        obstacles = ours.obstacles or theirs.obstacles
        if obstacles and not findings and _operations(ours) != _operations(theirs):
            raise Unsupported(f"its code has changed, and {obstacles[0]}")
        return findings

    def _callee(self, name: str) -> list[Finding]:
        """A function that has not changed at all needs no proof."""
        if name not in self._callees:
            if name not in self._new.cubin.names:
                self._callees[name] = [differing("the set of functions")]
            else:
                new, old = (
                    (
                        side.cubin.code(name),
                        side.cubin.resources(name),
                        side.patches(name),
                        side.of_function(name),
                    )
                    for side in (self._new, self._old)
                )
                with within(f"in {name}, which it can reach"):
                    self._callees[name] = [] if new == old else self._function(name)
        return self._callees[name]

    def _reached_from(self, name: str) -> set[str]:
        """The functions that relocations name. A call through a pointer can go to any device function."""
        cubin, reached, work = self._old.cubin, {name}, [name]
        while work:
            caller = work.pop()
            callees = self._old.named_functions(caller)
            kernel, patches = cubin.kernel(caller), self._old.patches(caller)
            if any(not labels and tag not in patches for tag, labels in kernel.destinations.items()):
                callees |= {each for each in cubin.names if not cubin.resources(each).entry}
            work += callees - reached
            reached |= callees
        return reached - {name}


def _differences(ours: Facts, theirs: Facts) -> list[Finding]:
    return [
        differing(what)
        for what in sorted(ours.keys() | theirs.keys())
        if ours.get(what, ()) != theirs.get(what, ())
    ]


def _operations(kernel: Kernel) -> list[Operation]:
    return [instruction.operation for instruction in kernel.instructions]
