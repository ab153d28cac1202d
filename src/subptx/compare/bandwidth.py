"""The time that a kernel's bytes need to come from device memory, which the cycle model leaves out."""

from collections import Counter, defaultdict

from subptx.analysis.cfg import reach
from subptx.compare.sides import Side, Tally
from subptx.compare.transfers import transfer_of
from subptx.ir import Action, Address, Name
from subptx.target.machine import WARP

BYTES_PER_CYCLE = 2.9  # for each sub-core: an H100's 3 TB/s, over 528 of them at 1.98 GHz
_SECTOR = 32
_TILED = 4  # a kernel that reads each byte so often from shared memory also shares it among blocks


def _fed_by(side: Side) -> dict[str | int, set[int]]:
    """The instructions that depend on each index of the block, and on each constant by its offset."""
    seeds: dict[str | int, list[int]] = defaultdict(list)
    for index, (operation, _, _) in enumerate(side.program.instructions):
        for operand in operation.operands:
            if isinstance(operand, Name) and operand.text.startswith("SR_CTAID"):
                seeds[operand.text].append(index)
            elif isinstance(operand, Address) and operand.prefix == "c":
                seeds[operand.offset].append(index)
    return {name: reach(starts, side.flow.users.__getitem__) for name, starts in seeds.items()}


def _new_bytes(side: Side, loop: int | None, fed: dict[str | int, set[int]]) -> dict[int, float]:
    """For each access that differs in all blocks, the bytes of a warp that no earlier one has touched."""
    seen: dict[object, set[int]] = defaultdict(set)
    moved, runs = Counter[int](), Counter[int]()
    for visit in side.model.traced(loop)[0].visits:
        transfer = transfer_of(side.program.effects[visit.index])
        if transfer is None or not transfer.kind.startswith("global"):
            continue
        origins = frozenset(name for name in fed if not fed[name].isdisjoint(side.flow.address(visit.index)))
        if any(isinstance(name, str) and name not in origins for name in fed):
            continue
        warps = int((visit.passes >= 0).sum())
        runs[visit.index] += warps
        if visit.addresses is not None:
            sectors, known = set((visit.addresses // _SECTOR).tolist()), seen[transfer.kind, origins]
            moved[visit.index] += _SECTOR * len(sectors - known)
            known |= sectors
        elif side.traits(visit.index).action is Action.ASYNC_COPY:  # the trace has only its shared address
            moved[visit.index] += warps * WARP * transfer.bytes
    return {index: count / runs[index] for index, count in moved.items()}


def streaming_cycles(tallies: dict[int | None, Tally]) -> float:
    """For one side's tallies, by their loops. Kernels that work on tiles are taken to live in the cache."""
    side = tallies[None].side
    fed = _fed_by(side)
    streamed = shared = 0.0
    for loop, tally in tallies.items():
        new = _new_bytes(side, loop, fed)
        for index, runs in tally.runs.items():
            if side.traits(index).is_matrix_product:
                return 0.0
            streamed += runs * new.get(index, 0)
            transfer = transfer_of(side.program.effects[index])
            shared += runs * WARP * transfer.bytes if transfer and transfer.kind == "shared load" else 0
    blocks_differ = any(isinstance(name, str) for name in fed)
    return streamed / BYTES_PER_CYCLE if blocks_differ and shared <= _TILED * streamed else 0.0
