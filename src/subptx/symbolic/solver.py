"""Asking the Z3 solver whether two expressions can differ. Its limit counts work, so answers are
repeatable."""

from collections.abc import Sequence
from functools import lru_cache
from threading import Lock

from subptx.semantics.terms import Op
from subptx.symbolic.graph import Node, leader_of

_WORK = 2_000_000
"""In Z3's own units: about half a second. Whatever needs more is not proved."""
_TRUTH = "(ite ({} {{}} {{}}) (_ bv1 64) (_ bv0 64))"
_SPELLINGS = {
    Op.ADD: "(bvadd {} {})",
    Op.SUBTRACT: "(bvsub {} {})",
    Op.MULTIPLY: "(bvmul {} {})",
    Op.AND: "(bvand {} {})",
    Op.OR: "(bvor {} {})",
    Op.XOR: "(bvxor {} {})",
    Op.SHIFT_LEFT: "(bvshl {} {})",
    Op.SHIFT_RIGHT: "(bvlshr {} {})",
    Op.SHIFT_RIGHT_SIGNED: "(bvashr {} {})",
    Op.LESS: _TRUTH.format("bvult"),
    Op.EQUAL: _TRUTH.format("="),
    Op.SELECT: "(ite (distinct {} (_ bv0 64)) {} {})",
}
_LOCK = Lock()


def always_equal(first: Node, second: Node, inner: Sequence[Node]) -> bool | None:
    """Whether two nodes agree for all values of the nodes that are not `inner`; None if it cannot tell.

    `inner` has nodes with steps, each after its arguments.
    """
    names: dict[Node, str] = {}
    declarations: list[str] = []
    bindings: list[str] = []

    def name_of(node: Node) -> str:
        if node.value is not None:
            return f"(_ bv{node.value} 64)"
        if node not in names:
            bits, name = 1 if node.function.flag else 32, f"x{len(names)}"
            declarations.append(f"(declare-const {name} (_ BitVec {bits}))")
            names[node] = f"((_ zero_extend {64 - bits}) {name})"
        return names[node]

    for node in inner:
        values: list[str] = []
        for op, detail, sources in node.function.steps:
            if op is Op.CONSTANT:
                values.append(f"(_ bv{detail} 64)")
            elif op is Op.INPUT:
                values.append(name_of(leader_of(node.arguments[detail])))
            else:
                values.append(f"t{len(bindings)}")
                bindings.append(
                    f"(let (({values[-1]} {_SPELLINGS[op].format(*[values[x] for x in sources])}))"
                )
        names[node] = values[-1]
    differ = f"(distinct {name_of(first)} {name_of(second)})"
    return _is_impossible(f"{''.join(declarations)}(assert {''.join(bindings)}{differ}{')' * len(bindings)})")


@lru_cache(maxsize=1 << 12)
def _is_impossible(problem: str) -> bool | None:
    """Unrolled code asks the same question many times. A context of its own keeps earlier ones from
    mattering."""
    import z3  # most proofs never need it

    with _LOCK:
        context = z3.Context()
        solver = z3.SolverFor("QF_BV", ctx=context)
        solver.set("rlimit", _WORK)
        solver.from_string(problem)
        answer = solver.check()
    return None if answer == z3.unknown else bool(answer == z3.unsat)
