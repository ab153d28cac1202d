"""Asking the solver, Bitwuzla, whether two expressions can differ."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from subptx.semantics.terms import Op
from subptx.symbolic.graph import Node, leader_of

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


def always_equal(first: Node, second: Node, inner: Sequence[Node], work: int) -> bool | None:
    """Whether two nodes agree for all values of the nodes that are not `inner`; None if it cannot tell.

    `inner` has nodes with steps, each after its arguments. The solver gives up once it has asked `work` times
    whether to go on, which unlike a time is the same on every run.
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
    assertion = f"(assert {''.join(bindings)}{differ}{')' * len(bindings)})"
    return _is_impossible("".join(declarations) + assertion, work)


@lru_cache(maxsize=1 << 12)
def _is_impossible(problem: str, work: int) -> bool | None:
    """Unrolled code asks the same question many times."""
    import bitwuzla  # most proofs never need it

    parser, polls = bitwuzla.Parser(bitwuzla.TermManager(), bitwuzla.Options()), count()
    parser.parse(f"(set-logic QF_BV){problem}", True, False)
    solver = parser.bitwuzla()
    solver.configure_terminator(lambda: next(polls) > work)
    answer = solver.check_sat()
    return None if answer == bitwuzla.Result.UNKNOWN else bool(answer == bitwuzla.Result.UNSAT)
