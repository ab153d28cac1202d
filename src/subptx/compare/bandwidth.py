"""The time that a region's bytes need to come from device memory, which the cycle model leaves out."""

from collections import defaultdict

from subptx.analysis.flow import reach
from subptx.compare.dataflow import memory_operand
from subptx.compare.sides import Side, Tally
from subptx.compare.traffic import transfer_of
from subptx.ir import Name
from subptx.model.accesses import LINE
from subptx.model.occupancy import WARP

BYTES_PER_CYCLE = 2.9  # for each sub-core: an H100's 3 TB/s, over 528 of them at 1.98 GHz
_TILED = 4  # a kernel that reads each byte so often from shared memory also shares it among blocks


def _fed_by(side: Side) -> dict[str, set[int]]:
    """The instructions whose results depend on each index, and under "data" on anything loaded."""
    seeds = defaultdict(list)
    for index, (operation, _, _) in enumerate(side.program.instructions):
        if transfer_of(side.program.effects[index]):
            seeds["data"].append(index)
        for operand in operation.operands:
            if isinstance(operand, Name) and operand.text.startswith(("SR_TID", "SR_CTAID")):
                seeds["thread" if "_TID" in operand.text else operand.text].append(index)
    return {name: reach(starts, side.flow.users.__getitem__) for name, starts in seeds.items()}


def streaming_cycles(tallies: list[Tally]) -> float:
    """Counts only accesses that differ between all threads of all blocks, and overlapping ones once."""
    side = tallies[0].side
    fed = _fed_by(side)
    data = fed.pop("data", set())
    if len(fed) < 2 or "thread" not in fed:
        return 0.0
    moved: dict[object, float] = {}
    shared = 0.0
    for tally in tallies:
        for index, runs in tally.runs.items():
            effects, operation = side.program.effects[index], side.program.instructions[index].operation
            transfer, writers = transfer_of(effects), frozenset(side.flow.address(index))
            if effects.opcode.endswith("MMA"):
                return 0.0
            if transfer and transfer.kind == "shared load":
                shared += runs * transfer.bytes
            elif (
                transfer
                and "global" in transfer.kind
                and not writers & data
                and all(writers & each for each in fed.values())
            ):
                line = getattr(operation.operands[memory_operand(operation) or 0], "offset", 0) // LINE
                moved[transfer.kind, writers, line] = runs * transfer.bytes
    total = sum(moved.values())
    return 0.0 if shared > _TILED * total else total * WARP / BYTES_PER_CYCLE
