"""Stores to shared memory that reach TMA or a tensor core with no proxy fence between.

Those units read shared memory through the async proxy, and a barrier does not order them after a plain store.
What cp.async writes needs no fence in practice, and an mbarrier's own words are not data.
"""

from collections.abc import Set

from subptx.ir import Space, Traits
from subptx.verify.findings import Code, Finding
from subptx.verify.program import Program
from subptx.verify.races.static.rule import Rule
from subptx.verify.walk import FOLLOW

_FIX = "if it reads what was stored, put fence.proxy.async after the store and before the barrier"


class UnfencedStores(Rule[bool]):
    """Follows each store until a proxy fence. The state is whether a shared load has come since.

    Loops around tensor cores often pass values between threads through shared memory. So once a load has
    followed a store, the store is taken to be for that load, and is no longer held against a tensor core.
    """

    @staticmethod
    def applies(present: Set[Traits]) -> bool:
        return any(map(_reads_by_proxy, present)) and any(map(_stores, present))

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._readers = self.where(_reads_by_proxy)
        self._loads = self.where(lambda traits: traits.loads(Space.SHARED))
        self._ends = self.where(lambda traits: traits.proxy_fence) | program.departures

    def run(self) -> list[Finding]:
        for block, index in self.origins(_stores):
            self.follow(block, index, False, FOLLOW)
        return list(self.findings.values())

    def scan(self, start: int, stop: int, state: bool, registers: int) -> tuple[bool, int]:
        for index in range(start, stop):
            if index in self._ends:
                return state, 0
            if index in self._loads:
                state = True
            elif index in self._readers:
                product = self.program.effects[index].traits.is_matrix_product
                if not (product and state):
                    reader = "a tensor core" if product else "an asynchronous copy"
                    message = f"{reader} reads shared memory after a store, with no proxy fence between"
                    self.report(index, Code.UNFENCED_STORE, message, _FIX)
                    return state, 0
        return state, registers


def _stores(traits: Traits) -> bool:
    return traits.accesses(Space.SHARED) and bool(traits.writes)


def _reads_by_proxy(traits: Traits) -> bool:
    return traits.async_proxy and (traits.from_shared or traits.is_matrix_product)
