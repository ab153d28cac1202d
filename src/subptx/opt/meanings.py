"""What each value of some SSA code is, as an expression over loaded words, phis and other unknowns."""

from subptx.semantics.reading import PREDICATE_FILES
from subptx.ssa.code import Code, Statement, Value
from subptx.symbolic.equality import Prover
from subptx.symbolic.functions import Samples
from subptx.symbolic.graph import Graph, Node, leader_of


class Meanings:
    """Statements must be defined in the order of `Code.walk`."""

    def __init__(self, code: Code) -> None:
        self.graph = Graph(code.program.kernel.arch)
        self.prover = Prover(self.graph)
        self._nodes: dict[Value, Node] = {}

    def __getitem__(self, value: Value) -> Node:
        return leader_of(self._nodes.get(value) or self.unknown(value))

    def unknown(self, value: Value) -> Node:
        """For a load, the bits that it fetches."""
        return self.graph.unknown(value, value.file in PREDICATE_FILES)

    def address_samples(self, pair: list[Value]) -> Samples:
        low, high = (self.graph.samples(self[each]) for each in pair)
        return (low | high << 32).astype("uint64")

    def computed(self, statement: Statement) -> list[Node]:
        """Its results where its guard holds."""
        pattern, guard = statement.pattern, statement.guard
        if statement.opaque or not (pattern.effects.speculatable or pattern.results):
            return self.graph.extended(pattern, [self.unknown(each) for each in statement.results])
        # A result that is undefined where its guard fails can stand only for another with that guard.
        context = (self[guard], statement.inverted) if guard and not all(statement.olds) else None
        return self.graph.results(pattern, [self[each] for each in statement.sources], context)

    def define(self, statement: Statement) -> None:
        for result, node, old in zip(
            statement.results, self.computed(statement), statement.olds, strict=True
        ):
            if statement.guard and old:
                choices = (self[old], node) if statement.inverted else (node, self[old])
                # The proof finds guarded values by the shape of their choices, so none may stand for another.
                on_new, self.graph.on_new = self.graph.on_new, None
                node = self.graph.choice(self[statement.guard], *choices, result.file in PREDICATE_FILES)
                self.graph.on_new = on_new
            self._nodes[result] = node
