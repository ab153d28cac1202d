"""A warpgroup's matrix product, as compiled code. It runs whole once all four warps have come to it."""

from subptx.emulator import clocks, lanes, shadow
from subptx.emulator.accesses import argument, fault, shared_place
from subptx.emulator.mbarriers import CHUNK_BYTES
from subptx.emulator.pointers import load_words
from subptx.emulator.state import NONE, Group, Machine, Record, Stop, Waits
from subptx.jit import compiled
from subptx.semantics import tensor_cores
from subptx.semantics.commands import Flag, Space
from subptx.semantics.matrices import ABSENT
from subptx.semantics.steps import LANES

_WARPS, _FIELD = 4, 0x3FFF
_WGMMA = int(Group.WGMMA)


@compiled
def first_warp(cluster: Record, warp: Record) -> int:
    return warp.index - (warp.index - warp.block * cluster.warps_per_block) % _WARPS  # type: ignore[no-any-return]


@compiled
def _chunk_offset(descriptor: int, outer: int, inner_byte: int, transposed: bool) -> int:
    """Where a chunk of a matrix lies. `inner_byte` counts along the dimension that is contiguous."""
    start, leading, stride = (
        (descriptor & _FIELD) << 4,
        (descriptor >> 16 & _FIELD) << 4,
        (descriptor >> 32 & _FIELD) << 4,
    )
    mode = descriptor >> 62 & 3
    width = 256 >> mode if mode else CHUNK_BYTES  # of the swizzle
    if transposed and not mode:
        leading, stride = stride, leading
    offset = (
        start
        + (outer >> 3) * stride
        + (outer & 7) * width
        + inner_byte // width * leading
        + inner_byte % width
    )
    return offset ^ ((offset >> 7) - (descriptor >> 49 & 7) & (width >> 4) - 1) << 4


@compiled
def _read(
    machine: Machine,
    warp: Record,
    who: shadow.Access,
    product: Record,
    descriptor: int,
    first: int,
    transposed: bool,
) -> int:
    """B into the workspace if `first` is NONE, and else A's rows from that one on."""
    cluster, work, is_b, bits = machine.cluster[0], machine.workspace[0], first == NONE, product.bits
    size, depth = (product.n, product.k << (product.metadata != ABSENT)) if is_b else (product.m, product.k)
    start, run, kind, words = (
        max(first, 0),
        8 * CHUNK_BYTES // bits,
        product.b_type if is_b else product.a_type,
        cluster.data[0],
    )
    for outer in range(depth if transposed else size):
        for inner in range(0, size if transposed else depth, run):
            row, column = (outer, start + inner) if transposed else (start + outer, inner)
            offset = _chunk_offset(descriptor, row, column * bits >> 3, transposed)
            place = shared_place(cluster, warp.block, offset, CHUNK_BYTES)
            if place == NONE:
                return fault(cluster, 0, 0, offset, CHUNK_BYTES, Space.SHARED.value)
            load_words(cluster.shared + place, CHUNK_BYTES, words)
            if cluster.watching:
                shadow.read(cluster, machine.shadow, who, place, CHUNK_BYTES, shadow.READS, words)
            for index in range(run):
                value = tensor_cores.value_of(
                    words[index * bits >> 5] >> (index * bits & 31) & (1 << bits) - 1, bits, kind
                )
                across, along = (inner + index, outer) if transposed else (outer, inner + index)
                if is_b:
                    work.b[along, across], work.b_scale[along, across] = (
                        value,
                        tensor_cores.scale_of(value, kind),
                    )
                else:
                    work.a[across, along] = value
    return Stop.GO_ON.value


@compiled
def _access(machine: Machine, warp: Record, first: int, count: int) -> shadow.Access:
    """An access by some of the warpgroup's warps, which knows only what each of them does."""
    cluster, all_clocks = machine.cluster[0], machine.shadow.clocks
    view, other = clocks.own_clock(cluster, clocks.SCRATCH), clocks.own_clock(cluster, clocks.SECOND_SCRATCH)
    for index in range(count if cluster.watching else 0):
        member = machine.warps[first + index]
        clocks.clear(all_clocks, other)
        clocks.publish(cluster, all_clocks, member, member.live, other)
        for agent in range(all_clocks.shape[1]):
            all_clocks[view, agent] = (
                min(all_clocks[view, agent], all_clocks[other, agent]) if index else all_clocks[other, agent]
            )
    leader = first_warp(cluster, warp)
    slot = cluster.warps_per_block + 1 + (leader - warp.block * cluster.warps_per_block) // _WARPS
    return shadow.by_proxy(
        warp.pc,
        first * LANES,
        clocks.agent_of(cluster, clocks.WGMMAS, leader),
        warp.issued[_WGMMA],
        slot,
        view,
    )


@compiled
def issue(machine: Machine, warp: Record, instruction: Record, active: int) -> int:
    cluster, product, work = machine.cluster[0], machine.products[instruction.product], machine.workspace[0]
    first, lane = first_warp(cluster, warp), clocks.lowest(active)
    warp.issued[_WGMMA] += 1
    if instruction.flags & Flag.COMMITS.value:
        clocks.commit(warp, _WGMMA, 0)
    lanes.block(warp, active, Waits.WARPGROUP.value, warp.pc)
    for index in range(first, first + _WARPS):
        if index >= (warp.block + 1) * cluster.warps_per_block or not lanes.waiting(
            machine.warps[index], Waits.WARPGROUP.value, warp.pc
        ):
            return Stop.GO_ON.value
    a, b = argument(machine, warp, instruction, 0)[lane], argument(machine, warp, instruction, 1)[lane]
    adds, stop = argument(machine, warp, instruction, 2)[lane] != 0, Stop.GO_ON.value
    is_idle = product.d == ABSENT or not b  # with no result or no descriptor, it only closes a group
    if not is_idle:
        stop = _read(
            machine,
            warp,
            _access(machine, warp, first, _WARPS),
            product,
            b,
            NONE,
            instruction.flags & Flag.TRANSPOSED_B.value != 0,
        )
    for index in range(_WARPS):
        member = machine.warps[first + index]
        member.blocked &= ~lanes.waiting(member, Waits.WARPGROUP.value, warp.pc)
        if is_idle or stop:
            continue
        if product.a == ABSENT:
            who, transposed = (
                _access(machine, warp, first + index, 1),
                instruction.flags & Flag.TRANSPOSED_A.value != 0,
            )
            stop = _read(machine, warp, who, product, a, product.m * index, transposed)
        else:
            tensor_cores.read_a(work, product, machine.rows, member.base)
        tensor_cores.multiply(work, product, machine.rows, member.base, adds)
    cluster.changes += 1
    return stop


@compiled
def wait(machine: Machine, warp: Record, left: int) -> None:
    """One warp's wait tells that the whole warpgroup's products are complete."""
    cluster = machine.cluster[0]
    clocks.finish_groups(warp, _WGMMA, left)
    if cluster.watching:
        agent = clocks.agent_of(cluster, clocks.WGMMAS, first_warp(cluster, warp))
        clocks.learn(machine.shadow.clocks, warp, agent, warp.done[_WGMMA])
