"""Running a block of NEW and its counterpart in OLD on expressions, a stretch at a time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from operator import or_

from subptx.ir import Action, File, Kind
from subptx.symbolic.equality import Prover
from subptx.symbolic.graph import Graph, Node, leader_of
from subptx.verify.cfg import Block
from subptx.verify.equivalence.collectives import collectives_of
from subptx.verify.equivalence.correspondence import Correspondence, Mismatch
from subptx.verify.equivalence.formulas import Formula, Formulas, reads_clock
from subptx.verify.equivalence.issues import Issue, Registers, is_flag, issue_of, write
from subptx.verify.equivalence.liveness import surely_live_uniform
from subptx.verify.equivalence.memory_order import Ordering
from subptx.verify.equivalence.touches import Lookahead
from subptx.verify.findings import Code
from subptx.verify.hazards.legality import RESERVED
from subptx.verify.program import Program
from subptx.verify.register_sets import BASE, UNIFORM, bits_of, names_of

State = tuple[Registers, Registers]
"""NEW's registers, and OLD's."""


class _Issues:
    """Some of OLD's instructions, to be found by their heads and their values."""

    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self.groups: dict[Hashable, dict[tuple[Node, ...], list[Issue]]] = defaultdict(dict)

    def add(self, head: Hashable, values: Iterable[Node], issue: Issue) -> None:
        self.groups[head].setdefault(tuple(map(leader_of, values)), []).append(issue)

    def find(self, head: Hashable, values: Sequence[Node]) -> list[Issue]:
        groups = self.groups[head]
        if found := groups.get(tuple(map(leader_of, values))):
            return found
        return next(
            (found for theirs, found in groups.items() if found and _agree(self._prover, values, theirs)), []
        )


def _agree(prover: Prover, ours: Sequence[Node], theirs: Sequence[Node]) -> bool:
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=False) if a is not b]
    return (
        len(ours) == len(theirs)
        and all(prover.key(a) == prover.key(b) for a, b in pairs)
        and all(prover.equal(a, b) for a, b in pairs)
    )


def _settled(new: Program, old: Program) -> int:
    """The uniform registers that only NEW has, and writes only before its first fence. The whole warp runs
    that code together and once, so no lanes can later find them changed."""
    if new.departures or any(0 in block.successors for block in new.graph.blocks.values()):
        return 0
    first = range(new.graph.blocks[0].stop)
    end = next((index for index in first if new.effects[index].traits.kind is Kind.FENCE), first.stop)
    elsewhere = reduce(or_, old.reads + old.writes + new.writes[end:])
    return reduce(or_, new.writes[:end], 0) & UNIFORM & ~elsewhere


class BlockRuns:
    """What all runs through the blocks of one correspondence share. `size` bounds their places."""

    def __init__(self, correspondence: Correspondence, size: int) -> None:
        new, old = correspondence.new, correspondence.old
        self.correspondence, self.size = correspondence, size
        self.graph = Graph(new.kernel.arch)
        self.prover = Prover(self.graph)
        self.formulas = Formulas(new), Formulas(old)
        self.is_timed = reads_clock(old)
        regions, self.collective = collectives_of(new)
        self.bounds = {index for region in regions for index in (region[0], region[-1])}
        self.settled = _settled(new, old)
        self.uniform = reduce(or_, new.writes + old.writes) & UNIFORM & ~self.settled
        self.kept = surely_live_uniform(old)
        self.exposed = self.uniform | self.collective
        """The places that other lanes of the warp, running other code, may read and write."""

    def through(self, block: Block, state: State) -> State:
        """The state after a block. Raises Mismatch if an anchor in it differs."""
        return _Run(self, block, state).finish()


class _Run:
    def __init__(self, shared: BlockRuns, block: Block, state: State) -> None:
        self._shared, self._block = shared, block
        self._correspondence, self._graph, self._prover = shared.correspondence, shared.graph, shared.prover
        self._new, self._old = dict(state[0]), dict(state[1])
        self._stretch = block.start  # names the code since the last fence but for barriers and wgmma
        self._held = _Issues(self._prover)  # OLD's pure instructions in it that may not leave it
        self._theirs = range(0)  # the stretch of OLD that was run last
        self._anchors: dict[int, Issue] = {}
        self._loads = _Issues(self._prover)  # OLD's loose loads, but for read-only ones
        self._read_only = _Issues(self._prover)
        self._repeated: dict[int, list[Issue]] = defaultdict(list)  # NEW's read-only loads, by OLD's first

    def finish(self) -> State:
        block, shared, new = self._block, self._shared, self._correspondence.new
        counterpart = self._correspondence.blocks[block.start]
        theirs = self._old_stretch(counterpart.start, counterpart.stop)
        for index in range(block.start, block.stop):
            self._step(index)
            if (traits := new.effects[index].traits).kind is Kind.FENCE:
                self._resize(index)
                if not traits.warpgroup:  # which the whole warp reaches together
                    kept = shared.kept[self._correspondence.counterparts[index]]
                    self._expose(index, shared.uniform, kept, "the warp's other lanes can find")
                if index in shared.bounds:
                    self._expose(index, shared.collective, 0, "another collective region can find")
                if not (traits.action is Action.BARRIER or traits.warpgroup):
                    self._stretch, self._held = index + 1, _Issues(self._prover)
                theirs = self._old_stretch(theirs, counterpart.stop)
        self._graph.on_new = None
        self._check_loads()
        if block.stop - 1 in new.departures:
            self._expose(block.stop - 1, (1 << shared.size) - 1, 0, "code outside the section finds")
        return self._new, self._old

    def _issue(self, side: int, index: int) -> Issue:
        return issue_of(
            self._graph, self._shared.formulas[side][index], index, self._old if side else self._new
        )

    def _computed(self, issue: Issue) -> list[Node]:
        pattern, context = issue.formula.pattern, issue.formula.extras
        if pattern.effects.traits.convergent and (pattern.results is None or context):
            context = context, self._stretch
        return self._graph.results(pattern, issue.sources, context)

    def _is_held(self, formula: Formula) -> bool:
        """Whether a pure instruction may run only where OLD runs it."""
        pattern = formula.pattern
        if pattern.effects.traits.action is Action.NOTHING:
            return False
        return not pattern.effects.speculatable or (self._shared.is_timed and pattern.results is None)

    def _fetched(self, issue: Issue, counterpart: int) -> list[Node]:
        """An anchor's results are its own. Only loose loads of one place, at one time, are known to agree."""
        pattern = issue.formula.pattern
        if epoch := self._correspondence.theirs.epochs.get(counterpart):
            return self._graph.results(
                pattern, issue.sources, (self._block.start, epoch, issue.formula.extras)
            )
        places = enumerate(issue.formula.writes)
        fetched = [self._graph.unknown(("result", counterpart, at), is_flag(place)) for at, place in places]
        return self._graph.extended(pattern, fetched)

    def _old_stretch(self, start: int, stop: int) -> int:
        """Run OLD through its next fence. Returns where it then stands."""
        side = self._correspondence.theirs
        self._graph.on_new = None
        index = start - 1
        for index in range(start, stop):
            issue = self._issue(1, index)
            traits = issue.formula.pattern.effects.traits
            if side.orderings[index] is Ordering.PURE:
                if self._is_held(issue.formula):
                    self._held.add(issue.head, issue.inputs, issue)
                write(self._graph, self._old, issue, self._computed(issue))
                continue
            if (epoch := side.epochs.get(index)) is None:
                self._anchors[index] = issue
            elif traits.read_only:
                self._read_only.add(_unguarded(issue, epoch.others), issue.operands, issue)
            else:
                self._loads.add((issue.head, epoch.others), issue.inputs, issue)
            write(self._graph, self._old, issue, self._fetched(issue, index))
            if traits.kind is Kind.FENCE:
                break
        self._graph.on_new, self._theirs = self._prover.merge, range(start, index + 1)
        return index + 1

    def _step(self, index: int) -> None:
        correspondence, issue = self._correspondence, self._issue(0, index)
        if issue.formula.pattern.effects.is_touch:
            self._check_touch(issue)
            return
        if correspondence.ours.orderings[index] is Ordering.PURE:
            writes = correspondence.new.writes[index]
            is_own = bool(issue.formula.pattern.results and writes) and not writes & ~self._shared.settled
            if self._is_held(issue.formula) and not is_own and not self._was_computed(issue):
                raise self._mismatch(
                    Code.DIFFERENT_VALUE, "the original computes no such value in this stretch", index
                )
            write(self._graph, self._new, issue, self._computed(issue))
            return
        if index in correspondence.ours.epochs:
            counterpart = self._loose_load(issue)
        else:
            counterpart = self._anchors[correspondence.counterparts[index]]
            if issue.head != counterpart.head or not _agree(self._prover, issue.inputs, counterpart.inputs):
                message = f"its operands differ from those of {correspondence.describe(counterpart.at)}"
                raise self._mismatch(Code.DIFFERENT_VALUE, message, index)
        write(
            self._graph,
            self._new,
            issue,
            self._fetched(issue._replace(sources=counterpart.sources), counterpart.at),
        )

    def _check_touch(self, issue: Issue) -> None:
        correspondence = self._correspondence
        ahead = Lookahead(self._graph, self._prover, correspondence.old, self._shared.formulas[1], issue)
        counterpart = correspondence.blocks[self._block.start]
        if not (self._was_computed(issue) or ahead.is_justified(counterpart, self._theirs, self._old)):
            message = (
                "the original is not sure to load this address next, with nothing between that synchronises"
            )
            raise self._mismatch(Code.DIFFERENT_VALUE, message, issue.at)

    def _was_computed(self, issue: Issue) -> bool:
        inputs = issue.inputs
        orders = [inputs, [inputs[1], inputs[0], *inputs[2:]]] if issue.formula.pattern.commutes else [inputs]
        return any(self._held.find(issue.head, order) for order in orders)

    def _loose_load(self, issue: Issue) -> Issue:
        correspondence, index = self._correspondence, issue.at
        epoch, read_only = correspondence.ours.epochs[index], issue.formula.pattern.effects.traits.read_only
        if read_only:
            found = self._read_only.find(_unguarded(issue, epoch.others), issue.operands)
        else:
            found = self._loads.find((issue.head, epoch.others), issue.inputs)
        if not found:
            message = "the original makes no such load between the same stores and fences"
            raise self._mismatch(Code.DIFFERENT_VALUE, message, index)
        if read_only:
            (repeated := self._repeated[found[0].at]).append(issue)
            counterpart = found[min(len(repeated), len(found)) - 1]
        else:
            counterpart = found.pop(0)
        correspondence.counterparts[index] = counterpart.at
        if epoch.flags < correspondence.theirs.epochs[counterpart.at].flags:
            original = correspondence.describe(counterpart.at)
            message = f"it overtakes a load that may read a flag, which {original} follows"
            raise self._mismatch(Code.DIFFERENT_ORDER, message, index)
        return counterpart

    def _check_loads(self) -> None:
        """Each of OLD's loads is made. One of read-only memory need be made only once, by the same
        threads."""
        missing = [
            issue for groups in self._loads.groups.values() for found in groups.values() for issue in found
        ]
        for groups in self._read_only.groups.values():
            for found in groups.values():
                ours = self._repeated.get(found[0].at) or self._twins(found, groups.values())
                if not self._covers(ours, found):
                    missing.append(found[0])
                elif not self._covers(found, self._repeated.get(found[0].at, [])):
                    message = "other threads make this load than in the original"
                    raise self._mismatch(Code.DIFFERENT_VALUE, message, ours[0].at)
        if missing:
            message = (
                f"{self._correspondence.describe(min(x.at for x in missing))} has no match in this block"
            )
            raise self._mismatch(Code.DIFFERENT_ORDER, message, self._block.stop - 1)

    def _twins(self, found: list[Issue], groups: Iterable[list[Issue]]) -> list[Issue]:
        """NEW's loads of an address that OLD computes in two ways."""
        alike = (other for other in groups if _agree(self._prover, found[0].operands, other[0].operands))
        return [issue for other in alike for issue in self._repeated.get(other[0].at, ())]

    def _covers(self, these: Sequence[Issue], those: Sequence[Issue]) -> bool:
        """Whether each thread that runs one of those instructions runs one of these."""
        guards = [(x.guard, x.formula.guard.holds) for x in these if x.guard and x.formula.guard]

        def has(guard: Node, holds: bool) -> bool:
            return any(holds == sense and self._prover.equal(guard, own) for own, sense in guards)

        if len(guards) < len(these) or any(has(guard, not holds) for guard, holds in guards):
            return True
        return all(x.guard and x.formula.guard and has(x.guard, x.formula.guard.holds) for x in those)

    def _resize(self, index: int) -> None:
        """Registers that a setmaxnreg gives up come back with other contents."""
        if limit := self._correspondence.new.resizes.get(index):
            for place in range(BASE[File.R] + limit - RESERVED, self._shared.size):
                self._new[place] = self._old[place] = self._graph.unknown(("lost", index, place))

    def _expose(self, index: int, places: int, kept: int, who: str) -> None:
        """Other code may now use these registers. It must find what OLD leaves, and changes any but the
        `kept`."""
        new, old, equal = self._new, self._old, self._prover.equal
        if differing := sum(
            1 << x for x in bits_of(places) if new[x] is not old[x] and not equal(new[x], old[x])
        ):
            message = f"{who} {names_of(differing)} here not as the original leaves it"
            raise self._mismatch(Code.DIFFERENT_VALUE, message, index)
        for place in bits_of(places & ~kept):
            new[place] = old[place] = self._graph.unknown(("shared", index, who, place), is_flag(place))

    def _mismatch(self, code: Code, message: str, index: int) -> Mismatch:
        return Mismatch(code, message, self._correspondence.new, index)


def _unguarded(issue: Issue, others: int) -> Hashable:
    return issue.formula.pattern.head, issue.formula.extras, others
