"""One cluster at work: its machine, and the commands and faults that compiled code leaves to Python."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from subptx.emulator import bulk_copies, clocks, interpreter, printing, shadow
from subptx.emulator.mbarriers import CHUNK_BYTES
from subptx.emulator.memory import Bytes, View
from subptx.emulator.problem import Halt, Problem, Trouble
from subptx.emulator.program import Program
from subptx.emulator.specials import OF_THE_BLOCK, SPECIALS, Place
from subptx.emulator.state import (
    ACCESS,
    BLOCK,
    CELL,
    CLUSTER,
    MOST_MBARRIERS,
    MOST_REPORTS,
    NONE,
    NOTE,
    REPORT,
    STACK_TOP,
    WARP,
    Machine,
    Record,
    Shadow,
    Stop,
)
from subptx.errors import Unsupported
from subptx.ir import File
from subptx.semantics.commands import (
    BARRIER_RESULT,
    CLOCK,
    LIVE,
    LOADED,
    LOCAL_WINDOW,
    RANK_SHIFT,
    SHARED_WINDOW,
    Do,
    Space,
)
from subptx.semantics.reading import Location, Special
from subptx.semantics.steps import LANES, OWN_ROWS, Rows
from subptx.semantics.tensor_cores import WORKSPACE
from subptx.semantics.terms import WORD
from subptx.target import target_for

_RACY_READS = 1 << 18
_PAUSE = 2_000_000
"""Instructions between returns to Python, so that an interrupt is seen."""
_MOST_PRINTED = 1 << 20


class Cluster:
    """It can be started again for another cluster of the grid, unless it watches for races."""

    def __init__(
        self, program: Program, problem: Problem, view: View, limit: int, watching: bool = False
    ) -> None:
        self.program, self.problem, self.view, linked = program, problem, view, program.linked
        blocks, self._warps_per_block = math.prod(linked.cluster), -(-problem.threads // LANES)
        count, own = blocks * self._warps_per_block, program.steps.own
        self.shared_bits = (linked.shared_bytes - 1).bit_length()
        self.printed: list[str] = []
        self.bulk_log: list[
            tuple[int, Rows]
        ] = []  # if counting: each bulk copy's pc, and some of its addresses
        self.on_step: Callable[[], None] = lambda: None  # called before each instruction of a traced warp
        self._shared = np.zeros((blocks, 1 << self.shared_bits), np.uint8)
        self._local = np.zeros((count * LANES, linked.stack_bytes), np.uint8)
        self._banks = [np.frombuffer(bytes(each) + bytes(16), np.uint8) for each in linked.banks]
        rows, grain = program.steps.rows(count), program.smallest_shared_access.bit_length() - 1
        self._own = rows[program.steps.shared_rows :].reshape(count, len(own), LANES)
        self.machine = Machine(
            program.code.copy(),
            program.step_array,
            program.tables,
            program.products,
            np.zeros(1, WORKSPACE),
            rows,
            np.zeros(1, CLUSTER),
            np.zeros(blocks, BLOCK),
            np.zeros(count, WARP),
            view.memory.regions,
            self._shadow(blocks * watching, grain),
            np.zeros((2, 0, 0), np.int64),
            np.zeros(0, ACCESS),
        )
        self.state: Record = self.machine.cluster[0]
        self._describe(limit, watching, grain)
        thread = np.arange(count * LANES).reshape(count, LANES)
        self._thread, self._rank = (
            thread % (self._warps_per_block * LANES),
            thread // (self._warps_per_block * LANES),
        )
        self._specials = {
            x.name: row for x, row in own.items() if isinstance(x, Special) and x.name in SPECIALS
        }
        self._fill_specials(0, set(SPECIALS))
        self._prepare_warps()
        resettable = self.machine.cluster, self.machine.blocks, self.machine.warps, self._own
        self._initial = [(each.view(np.uint8), each.view(np.uint8).copy()) for each in resettable]

    def _shadow(self, blocks: int, grain: int) -> Shadow:
        cells, slots = blocks << self.shared_bits - grain, self._warps_per_block + shadow.ASYNC_SLOTS + blocks
        shape = clocks.clock_shape(blocks * self._warps_per_block * LANES, blocks) if blocks else (0, 0)
        reports, racy_reads = np.zeros(MOST_REPORTS, REPORT), np.zeros(_RACY_READS * bool(blocks), np.int64)
        return Shadow(
            np.zeros(shape, np.int32),
            np.zeros(cells, CELL),
            np.zeros((3, slots, cells), NOTE),
            reports,
            racy_reads,
        )

    def _describe(self, limit: int, watching: bool, grain: int) -> None:
        program, view, warps = self.program, self.view, len(self.machine.warps)
        reserved = (
            0 if program.uses_reserved_shared else target_for(program.linked.cubin.arch).reserved_shared
        )
        arrays = {"memory": view.data, "dirty": view.dirty, "shared": self._shared, "local": self._local}
        rows = {"loaded": LOADED[0], "live_row": LIVE, "result_row": BARRIER_RESULT, "clock_row": CLOCK}
        fields: dict[str, Any] = {name: array.ctypes.data for name, array in arrays.items()}
        fields |= {name: program.steps.own[what] for name, what in rows.items()}
        fields |= {"blocks": len(self._shared), "warps_per_block": self._warps_per_block, "live_warps": warps}
        fields |= {
            "memory_bytes": len(view.data),
            "local_bytes": self._local.shape[1],
            "threads": warps * LANES,
        }
        fields |= {
            "shared_bits": self.shared_bits,
            "shared_start": reserved,
            "shared_bytes": program.linked.shared_bytes,
        }
        fields |= {"banks": [(each.ctypes.data, len(each) - 16) for each in self._banks], "limit": limit}
        fields |= {"zeros": self._banks[0][-16:].ctypes.data, "watching": watching, "grain": grain}
        for name, value in fields.items():
            self.state[name] = value

    def _prepare_warps(self) -> None:
        warps, blocks, steps = self.machine.warps, self.machine.blocks, self.program.steps
        warps["index"], warps["block"] = np.arange(len(warps)), self._rank[:, 0]
        warps["base"] = steps.shared_rows + len(steps.own) * warps["index"]
        warps["live"] = warps["active"] = ((self._thread < self.problem.threads) << np.arange(LANES)).sum(
            axis=1
        )
        warps["time"], warps["last_store"] = 1, NONE
        self._own[:, steps.own[LIVE]] = warps["live"][:, None]
        blocks["live_warps"], blocks["leaver_store"], blocks["skipped"] = self._warps_per_block, NONE, NONE

    def _block_index(self, index: int, rank: Any) -> tuple[Any, Any, Any]:  # noqa: ANN401
        places = []
        for blocks, extent in zip(self.problem.grid, self.program.linked.cluster, strict=True):
            (index, outer), (rank, inner) = divmod(index, blocks // extent), divmod(rank, extent)
            places.append(outer * extent + inner)
        return places[0], places[1], places[2]

    def _fill_specials(self, index: int, names: frozenset[str] | set[str]) -> None:
        block_index = self._block_index(index, self._rank if len(self._shared) > 1 else 0)
        place = Place(
            self._thread, self._rank, self.problem.block, block_index, self.program.linked.shared_bytes
        )
        for name in names & self._specials.keys():
            self._own[:, self._specials[name]] = SPECIALS[name](place)

    def start(self, index: int) -> None:
        self.index = index
        for array, initial in self._initial:
            array[...] = initial
        self._shared[:, : self.program.linked.shared_bytes] = 0
        self._fill_specials(index, OF_THE_BLOCK)

    def start_counting(self, accesses: int) -> None:
        """After `start`. The machine's `log` gets room for so many."""
        counts = np.zeros((2, len(self.machine.warps), len(self.machine.code)), np.int64)
        self.machine = self.machine._replace(counts=counts, log=np.zeros(accesses, ACCESS))
        self.state["counting"] = 1

    def note_bulk(self, start: int, offsets: Rows) -> None:
        """A bulk copy reaches these bytes of global memory, which come in runs of CHUNK_BYTES."""
        if self.state["counting"]:
            self.bulk_log.append((int(self.warp["pc"]), start + offsets[::CHUNK_BYTES]))

    def advance(self) -> bool:
        """Run until it has ended, and say so, or until it repeats itself and so waits for other clusters."""
        state, seen, changes = self.state, set[int](), NONE
        while True:
            state["pause"] = state["executed"] + _PAUSE
            stop = interpreter.run(self.machine)
            if state["overflow"]:
                raise Halt(Trouble.UNSUPPORTED, f"more than {MOST_MBARRIERS} mbarriers in a cluster")
            if stop == Stop.DONE:
                return True
            if stop == Stop.COMMAND:
                self._command()
            elif stop == Stop.STEP:
                self.on_step()
            elif stop == Stop.IDLE:
                if changes != state["changes"]:
                    seen, changes, state["polls_global"] = set(), state["changes"], 0
                elif (digest := self._digest()) not in seen:
                    seen.add(digest)
                elif interpreter.give_up_converging(self.machine):
                    seen.clear()
                else:
                    return False
            elif stop != Stop.GO_ON:
                raise self._fault(Stop(stop))

    def _digest(self) -> int:
        """Of all that decides what the warps do next."""
        warps = self.machine.warps
        places = np.column_stack([warps[name] for name in ("pc", "pcs", "active", "blocked", "turn")])
        return hash(
            (zlib.crc32(self._own.data), zlib.adler32(self._own[:, :, 0].tobytes()), places.tobytes())
        )

    @property
    def warp(self) -> Record:
        return self.machine.warps[self.state["cursor"]]

    def thread_name(self, thread: int) -> str:
        rank, within = divmod(thread, self._warps_per_block * LANES)
        x, y, _ = self.problem.block
        own = _coordinates((within % x, within // x % y, within // (x * y)), self.problem.block)
        return f"thread {own} of {self.block_name(rank)}"

    def block_name(self, rank: int) -> str:
        return f"block {_coordinates(self._block_index(self.index, rank), self.problem.grid)}"

    def halt(self, trouble: Trouble, what: str, lane: int | None = None) -> Halt:
        """Of the instruction that the current warp is at."""
        warp, active = self.warp, int(self.warp["active"])
        lane = (active & -active).bit_length() - 1 if lane is None else lane
        who = (
            ""
            if trouble is Trouble.UNSUPPORTED
            else f"{self.thread_name(int(warp['index']) * LANES + lane)} "
        )
        return Halt(trouble, who + what, int(warp["pc"]))

    def _fault(self, stop: Stop) -> Halt:
        state = self.state
        if stop is Stop.LIMIT:
            warp = next(each for each in self.machine.warps if each["live"])
            what = f"was still running after {state['limit']:,} warp instructions"
            return Halt(Trouble.LIMIT, f"{self.block_name(int(warp['block']))} {what}", int(warp["pc"]))
        lane, address, size = (int(state[f"fault_{name}"]) for name in ("lane", "address", "size"))
        if stop is Stop.BAD_JUMP:
            return self.halt(Trouble.TRAP, f"jumps to {address:#x}, where there is no code", lane)
        what = f"accesses {size} bytes at {self._described(address, Space(state['fault_space']))}"
        if stop is Stop.MISALIGNED:
            return self.halt(Trouble.MISALIGNED, f"{what}; the address is not a multiple of {size}", lane)
        return self.halt(Trouble.OUT_OF_BOUNDS, what, lane)

    def _described(self, address: int, space: Space) -> str:
        if space is Space.GENERIC:
            space = {SHARED_WINDOW: Space.CLUSTER, LOCAL_WINDOW: Space.LOCAL}.get(address >> 32, Space.GLOBAL)
        offset, start = address % (1 << RANK_SHIFT), int(self.state["shared_start"])
        if space is Space.LOCAL:
            return f"{offset - STACK_TOP:+,} from the top of its stack, which has {self._local.shape[1]:,}"
        if space is Space.CLUSTER and (rank := (address & WORD) >> RANK_SHIFT) >= len(self._shared):
            return f"the block of rank {rank}, in a cluster of {len(self._shared)}"
        if space in (Space.SHARED, Space.CLUSTER):
            return (
                f"byte {offset - start:,} of shared memory, which has {self.state['shared_bytes'] - start:,}"
            )
        return (
            f"byte {address & WORD:,} of a constant bank"
            if space is Space.CONSTANT
            else self.view.memory.describe(address)
        )

    def shared_place(self, rank: int, offset: int, size: int) -> int:
        state = self.state
        if rank >= len(self._shared) or not state["shared_start"] <= offset <= state["shared_bytes"] - size:
            where = self._described(rank << RANK_SHIFT | offset, Space.CLUSTER)
            raise self.halt(Trouble.OUT_OF_BOUNDS, f"accesses {size:,} bytes at {where}")
        return int(rank) << self.shared_bits | offset

    def global_bytes(self, address: int, size: int) -> Bytes:
        found = self.view.at(address, size)
        if found is None:
            raise self.halt(
                Trouble.OUT_OF_BOUNDS, f"accesses {size:,} bytes at {self.view.memory.describe(address)}"
            )
        return found

    def generic_bytes(self, address: int, size: int, lane: int = 0) -> Bytes:
        offset = address % (1 << RANK_SHIFT)
        if address >> 32 == SHARED_WINDOW:
            place = self.shared_place((address & WORD) >> RANK_SHIFT, offset, size)
            return self._shared.reshape(-1)[place : place + size]
        if address >> 32 == LOCAL_WINDOW and size <= STACK_TOP - offset <= self._local.shape[1]:
            return self._local[self.warp["index"] * LANES + lane, offset - STACK_TOP :][:size]
        return self.global_bytes(address, size)

    def _command(self) -> None:
        warp = self.warp
        pc, active, base = int(warp["pc"]), int(warp["active"]), int(warp["base"])
        if self.machine.code["do"][pc] == Do.TRAP:
            raise self.halt(Trouble.TRAP, "traps")
        command, lanes = self.program.commands[pc], [each for each in range(LANES) if active >> each & 1]
        rows = self.machine.code["arguments"][pc, : len(command.arguments)]
        arguments = self.machine.rows[rows + base * (rows < OWN_ROWS), lanes[0]].tolist()
        try:
            match command.do:
                case Do.BULK_COPY:
                    bulk_copies.bulk_copy(self, command, *arguments)
                case Do.TENSOR_COPY:
                    bulk_copies.tensor_copy(self, command, *arguments)
                case Do.CALL_OUT:
                    for lane in lanes:
                        self._call(self.program.linked.outside[pc], lane)
                case _:
                    raise Unsupported(command.inexact)
        except Unsupported as error:
            raise self.halt(Trouble.UNSUPPORTED, str(error)) from None
        warp["pc"] = pc + 1

    def _call(self, name: str, lane: int) -> None:
        """Arguments are in the registers from R4 on, and the result goes to R4."""
        registers = self._own[self.warp["index"], self.program.steps.own[Location(File.R, 0)] :, lane]
        first, second = (int(registers[at]) | int(registers[at + 1]) << 32 for at in (4, 6))

        def read(address: int, size: int) -> bytes:
            return self.generic_bytes(address, size, lane).tobytes()

        if name == "__assertfail":
            where = f"{printing.text_at(read, second)}:{registers[8]}"
            raise self.halt(
                Trouble.TRAP, f"fails the assertion `{printing.text_at(read, first)}` at {where}", lane
            )
        if name != "vprintf":
            raise Unsupported(f"a call of {name}")
        text, registers[4] = printing.formatted(read, first, second)
        self.printed += [text] * (len(self.printed) < _MOST_PRINTED)


def _coordinates(place: tuple[int, int, int], extent: tuple[int, int, int]) -> str:
    used = max((axis + 1 for axis in range(3) if extent[axis] > 1), default=1)
    return str(int(place[0])) if used == 1 else str(tuple(map(int, place[:used])))
