"""Repairing hazards by adding stalls and waits. No computation is moved, renamed or removed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from subptx.codec import codec_for
from subptx.codec.flaws import flaw_of, with_control
from subptx.ir import MAX_STALL, RAW, SCOREBOARDS, Control, Imm, Instruction, Item, Kernel
from subptx.module import Cubin
from subptx.target import target_for
from subptx.target.controls import LONGEST_WITHOUT_YIELD
from subptx.target.idioms import NOP, WGMMA_COUNTER, wait_for_wgmma
from subptx.verify.findings import Code, Finding
from subptx.verify.hazards import find_hazards

_ROUNDS = 64
"""One repair can uncover the next hazard, so the checker runs again; real kernels need a few rounds."""
_DRAIN = Instruction(wait_for_wgmma(0), Control(stall=2))


def repair_cubin(cubin: Cubin, names: Sequence[str]) -> Cubin:
    """The cubin without the hazards that waiting can cure. The others stay, for the checker to report."""
    kernels = map(cubin.kernel, names)
    cubin = cubin.replace(
        *(replace(k, body=tuple(_untrapped(k.arch, item) for item in k.body)) for k in kernels)
    )
    return cubin.replace(*(repair(cubin.kernel(name)) for name in names))


def _untrapped(arch: str, item: Item) -> Item:
    """A long stall without a yield keeps its word from being decoded, so this mends the word itself."""
    if isinstance(item, Instruction) and item.operation.opcode == RAW:
        flaw = flaw_of(arch, item.operation.hidden)
        if flaw and flaw.control:
            word = with_control(arch, item.operation.hidden, _stalled(flaw.control, 1))
            return item._replace(operation=item.operation._replace(hidden=word))
    return item


def repair(kernel: Kernel) -> Kernel:
    """The kernel without the hazards that waiting can cure."""
    for _ in range(_ROUNDS):
        patch = _Patch(kernel)
        for finding in find_hazards(kernel):
            patch.cure(finding)
        body = tuple(patch.body())
        if body == kernel.body:
            break
        kernel = replace(kernel, body=body)
    return kernel


def restore_waits(kernel: Kernel, findings: Sequence[Finding], read: bool) -> Kernel:
    """The kernel with the waits that the proof found lost: for the reading of sources, or for completion."""
    patch, index_of = _Patch(kernel), codec_for(kernel.arch).index_of
    target, instructions = target_for(kernel.arch), kernel.instructions
    for finding in findings:
        if finding.code is Code.LOST_WAIT and finding.origin:
            origin, site = index_of(finding.origin.offset), index_of(finding.offset)
            stages = [
                x for x in (read, not read) if target.takes_scoreboard(instructions[origin].operation, not x)
            ]
            if stages and target.can_wait(instructions[site].operation):
                patch.wait(origin, site, read=stages[0])
    return replace(kernel, body=tuple(patch.body()))


class _Patch:
    """One round of edits. Each is made against the round's original, so that two cures do not add up."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._index_of = codec_for(kernel.arch).index_of
        self._original = kernel.instructions
        self._edited = list(self._original)
        self._delays: Counter[int] = Counter()  # cycles of NOPs before an instruction
        self._drains: set[int] = set()  # wgmma commits to be waited for at once

    def cure(self, finding: Finding) -> None:
        site = self._index_of(finding.offset)
        origin = self._index_of(finding.origin.offset) if finding.origin else site
        match finding.code:
            case _ if finding.shortfall:
                self._stall(origin, site, finding.shortfall)
            case Code.YIELD_TRAP:
                self._set(site, _stalled(self._edited[site].control, 1))
            case Code.STALE_REUSE:
                self._set(origin, self._edited[origin].control._replace(reuse=0))
            case Code.SCOREBOARD_RAW | Code.SCOREBOARD_WAW | Code.SCOREBOARD_WAR:
                self.wait(origin, site, read=finding.code is Code.SCOREBOARD_WAR)
            case Code.WGMMA_ACCUMULATOR | Code.WGMMA_OPERAND:
                self._retire(finding)

    def body(self) -> Iterator[Item]:
        edited = enumerate(self._edited)
        for item in self._kernel.body:
            if not isinstance(item, Instruction):
                yield item
                continue
            index, instruction = next(edited)
            if self._delays[index]:
                yield Instruction(NOP, _stalled(Control(), self._delays[index]))
            yield instruction
            if index in self._drains:
                yield _DRAIN

    def _set(self, index: int, control: Control) -> None:
        self._edited[index] = self._edited[index]._replace(control=control)

    def _stall(self, origin: int, site: int, cycles: int) -> None:
        wanted = self._original[origin].control.stall + cycles
        self._set(origin, _stalled(self._edited[origin].control, wanted))
        self._delays[site] = max(self._delays[site], wanted - MAX_STALL)

    def wait(self, origin: int, site: int, *, read: bool) -> None:
        control = self._edited[origin].control
        scoreboard = control.read if read and control.read is not None else control.write
        if scoreboard is None:
            scoreboard = self._least_used()
            self._set(
                origin, control._replace(read=scoreboard) if read else control._replace(write=scoreboard)
            )
        waiting = self._edited[site].control
        self._set(site, waiting._replace(wait=waiting.wait | 1 << scoreboard))

    def _least_used(self) -> int:
        """Sharing a scoreboard is safe, but makes others wait longer."""
        uses = Counter(
            number for each in self._original for number in (each.control.read, each.control.write)
        )
        return min(range(SCOREBOARDS), key=lambda number: uses[number])

    def _retire(self, finding: Finding) -> None:
        """A warpgroup must wait as one, so only places that it is known to reach as one will do."""
        commit = wait = None
        for first, last in finding.path:
            for index in range(self._index_of(first), self._index_of(last) + 1):
                operation = self._original[index].operation
                if (
                    WGMMA_COUNTER not in operation.operands
                    or operation.guard
                    or index == self._index_of(finding.offset)
                ):
                    continue
                if operation.opcode != _DRAIN.operation.opcode:
                    commit = index if commit is None else commit
                elif commit is not None:
                    wait = index
        if wait is not None:
            self._tighten(wait)
        elif commit is not None:
            self._drains.add(commit)

    def _tighten(self, index: int) -> None:
        operation = self._original[index].operation
        operands = tuple(Imm(o.value - 1) if isinstance(o, Imm) else o for o in operation.operands)
        self._edited[index] = self._edited[index]._replace(operation=operation._replace(operands=operands))


def _stalled(control: Control, cycles: int) -> Control:
    stall = min(max(control.stall, cycles), MAX_STALL)
    if stall > LONGEST_WITHOUT_YIELD:
        return control._replace(stall=stall, yields=True, reuse=0)
    return control._replace(stall=stall)
