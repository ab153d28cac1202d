"""Pointers that lie in different allocations, as __restrict__ promises.

A load through a pointer that the kernel never writes through becomes a read-only load, which ptxas may move
past stores and out of loops. A word that a loop keeps loading and storing is held in a register instead.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from subptx.ptx.effects import Access, access_of, is_global_load, is_private, is_solitary
from subptx.ptx.flow import EdgeCode, Graph, Loop
from subptx.ptx.guard import Guard
from subptx.ptx.provenance import UNKNOWN, Provenance
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten
from subptx.ptx.syntax import (
    Editor,
    Function,
    Instruction,
    Statement,
    bytes_of,
    elements_of,
    negated,
)

_WITHIN_THE_BLOCK = ("bar", "shfl", "vote", "match", "redux", "activemask", "ldmatrix", "mma", "prefetch")
_PLAIN = ("global", "v2", "v4")
_MOST_WORDS = 64  # that one loop keeps in registers


@dataclass(frozen=True)
class DisjointPointers(Rewrite):
    kind = "disjoint pointers"

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        others = (
            each for each in context.module.items if isinstance(each, Function) and each.name != function.name
        )
        if not all(_is_harmless_in_callee(each, context) for other in others for each in other.instructions):
            return None
        provenance = Provenance(function, context.offsets, context.pointers)
        pointers: dict[int, bool] = defaultdict(bool)
        for step in function.instructions:
            access = access_of(step)
            if not _is_understood(step, access, context):
                return None
            for origin in provenance.of(access) if access else ():
                pointers[origin] |= bool(access and access.writes)
        if pointers.pop(UNKNOWN, False):
            return None  # a store that may go anywhere
        editor = Editor(function)
        for at, each in enumerate(function.body):
            if (
                isinstance(each, Instruction)
                and is_global_load(each)
                and self.selects(each)
                and _is_plain(each)
            ):
                origins = provenance.of(access) if (access := access_of(each)) else {UNKNOWN}
                if not any(pointers.get(origin, True) for origin in origins):
                    editor.replace(at, [each._replace(modifiers=("global", "nc", *each.modifiers[1:]))])
        graph, held = Graph(function), set[int]()
        on_edges: EdgeCode = defaultdict(list)
        for loop in () if graph.has_jump_table() else graph.loops:
            for positions in _words_of(graph, loop, provenance):
                if held.isdisjoint(positions) and any(
                    self.selects(graph.instructions[at]) for at in positions
                ):
                    held.update(positions)
                    _hold_in_registers(graph, loop, positions, editor, on_edges)
        graph.put_on_edges(editor, on_edges)
        changed = editor.finish()
        return Rewritten(changed, Guard(pointers=dict(pointers))) if changed else None

    def advice(self, function: Function, context: Context) -> str:
        return "declare the pointer parameters __restrict__"


def _is_plain(each: Instruction) -> bool:
    return each.modifiers[0] == "global" and all(x in _PLAIN for x in each.modifiers[:-1])


def _is_understood(each: Instruction, access: Access | None, context: Context) -> bool:
    """A kernel that may synchronise with another grid can see memory change that it never writes itself."""
    if access:
        return (
            access.weak
            or access.space == "shared"
            or (access.writes and "acq" not in "".join(each.modifiers))
        )
    if each.opcode == "call":
        return any(map(context.module.function, each.operands))
    return is_private(each) or each.opcode in _WITHIN_THE_BLOCK


def _is_harmless_in_callee(each: Instruction, context: Context) -> bool:
    access = access_of(each)
    writes_far = access is not None and access.writes and access.space in ("global", "generic")
    return _is_understood(each, access, context) and not writes_far


def _words_of(graph: Graph, loop: Loop, provenance: Provenance) -> list[list[int]]:
    """The accesses of each place that a loop stores to, if all are at one address that it never changes."""
    code = graph.inside(loop)
    if not all(is_solitary(each) and each.opcode not in ("ret", "exit") for each in code.values()):
        return []
    by_pointer: dict[int, dict[int, Access]] = defaultdict(dict)
    for at, each in code.items():
        access = access_of(each)
        for origin in provenance.of(access) if access else ():
            by_pointer[origin] |= {at: access} if access else {}
    words: list[list[int]] = []
    for accesses in () if UNKNOWN in by_pointer else by_pointer.values():
        bases = {access.base for access in accesses.values()}
        fixed = len(bases) == 1 and code.keys().isdisjoint(graph.writers[min(bases)])
        places = sorted({(x.offset, x.size, bytes_of(code[at].type)) for at, x in accesses.items()})
        apart = all(offset + size <= following for (offset, size, _), (following, _, _) in pairwise(places))
        plain = all(
            _is_plain(code[at]) and not code[at].guard and _fills_its_registers(graph.function, code[at])
            for at in accesses
        )
        if fixed and apart and plain and all(len(provenance.of(x)) == 1 for x in accesses.values()):
            for offset, *_ in places:
                group = [at for at, access in accesses.items() if access.offset == offset]
                words += [group] * any(accesses[at].writes for at in group)
    return words if len(words) <= _MOST_WORDS else []


def _values(each: Instruction) -> list[str]:
    return elements_of(each.operands[each.opcode == "st"])


def _fills_its_registers(function: Function, each: Instruction) -> bool:
    """A narrow access widens or cuts its value, which a copy would not."""
    return all(bytes_of(function.type_of(name) or "") == bytes_of(each.type) for name in _values(each))


def _hold_in_registers(
    graph: Graph, loop: Loop, positions: list[int], editor: Editor, on_edges: EdgeCode
) -> None:
    """Memory is touched only where the original is sure to touch it: otherwise predicates keep track."""
    code = {at: graph.instructions[at] for at in positions}
    store = next(each for each in code.values() if each.opcode == "st")
    registers = [editor.register(f"b{8 * bytes_of(store.type)}") for _ in _values(store)]
    held = registers[0] if len(registers) == 1 else "{" + ", ".join(registers) + "}"
    load = store._replace(opcode="ld", operands=(held, store.operands[0]), origin=0)

    def is_sure(at: int) -> bool:
        return all(graph.dominates(graph.block_of[at], block) for block, _ in loop.exits)

    loaded = "" if any(map(is_sure, code)) else editor.register("pred")
    changed = (
        ""
        if any(is_sure(at) for at, each in code.items() if each.opcode == "st")
        else editor.register("pred")
    )
    flags = [flag for flag in (loaded, changed) if flag]
    for at, each in code.items():
        pairs = list(zip(_values(each), registers, strict=True))
        copies: list[Statement]
        if each.opcode == "st":
            copies = [*(editor.move(b, a) for a, b in pairs), *(editor.move(flag, 1) for flag in flags)]
        else:
            copies = [load._replace(guard=negated(loaded)), editor.move(loaded, 1)] if loaded else []
            copies += [editor.move(a, b) for a, b in pairs]
        editor.replace(at, copies)
    for edge in graph.entries(loop):
        on_edges[edge] += [*[load] * (not loaded), *(editor.move(flag, 0) for flag in flags)]
    for edge in loop.exits:  # before the loads of a loop that it leads straight into
        on_edges[edge].insert(0, store._replace(operands=(store.operands[0], held), guard=changed))
