"""Commands: what an instruction asks of the machine, beyond computing on registers."""

from enum import IntEnum
from typing import NamedTuple

from subptx.semantics.reading import Special, read
from subptx.semantics.rules import Writes
from subptx.semantics.terms import Term

SHARED_WINDOW, LOCAL_WINDOW = 0x7FFE, 0x7FFD
"""The upper word of a generic address in shared memory, and in local memory."""
RANK_SHIFT = 24
"""A shared address has the block's rank in its cluster from this bit on."""


class Do(IntEnum):
    """The comments list each command's arguments."""

    COMPUTE = 0
    MEET = 1  # computes across lanes, which therefore have all come here
    MATRIX = 2

    # Each starts with an address and a condition.
    LOAD = 3
    STORE = 4  # the words
    ATOMIC = 5  # the new words, as terms of the loaded ones
    COPY = 6  # cp.async: the source, and how many of its bytes to read
    SEND = 7  # st.async: the words, and then the mbarrier
    ARRIVE = 8  # on an mbarrier: arrivals, more bytes to expect, and threads that leave for good
    TEST = 9  # an mbarrier: the phase

    BRANCH = 10  # whether it is taken
    JUMP = 11  # whether it is taken, and the address
    EXIT = 12  # whether it is taken
    CONVERGE = 13  # a convergence barrier
    LEAVE = 14  # a convergence barrier, and whether the lane leaves it
    SYNC_WARP = 15  # the mask
    COLLECTIVE = 16  # the mask
    END_COLLECTIVE = 17
    BARRIER = 18  # its number, its count of threads or 0 for all, and a flag to reduce
    CLUSTER_ARRIVE = 19
    CLUSTER_WAIT = 20
    WGMMA = 21  # the descriptors of A and B, and whether C is added

    ORDER_WARP = 22  # what ptxas leaves of __syncwarp where the warp cannot have diverged
    YIELD = 23
    CLOCK = 24
    COMMIT = 25
    WAIT_FOR_GROUPS = 26  # the scoreboards to clear, those to count down, and how many groups may be left
    WAIT_FOR_WGMMA = 27  # how many groups may be left
    FENCE = 28
    PROXY_FENCE = 29

    # These are rare, and left to Python.
    BULK_COPY = 30  # destination, source, bytes, mbarrier, and the mask of blocks
    TENSOR_COPY = 31  # the shared address, the tensor map, mbarrier, the mask of blocks, and coordinates
    CALL_OUT = 32
    TRAP = 33
    UNSUPPORTED = 34


class Space(IntEnum):
    GLOBAL = 0
    SHARED = 1
    CLUSTER = 2
    LOCAL = 3
    GENERIC = 4
    CONSTANT = 5  # the address has the bank in its upper word


class Flag(IntEnum):
    """Bits of `Command.flags`."""

    STRONG = 1  # a load that may be waiting for another thread's store
    MATRIX = 2  # lanes give the addresses of rows, and share the data
    WITH_COPIES = 4  # an arrival that waits for the thread's cp.async
    RELEASES = 8  # an mbarrier's update that orders the thread's earlier accesses
    GOES_ON = 16  # a barrier that is not waited at
    ALL = 32  # the reductions of a barrier
    ANY = 64
    BULK = 128  # a commit of bulk copies, and not of cp.async
    COMMITS = 256  # a wgmma that closes a group
    TRANSPOSED_A = 512
    TRANSPOSED_B = 1024
    TO_GLOBAL = 2048  # a bulk or tensor copy
    EXCLUSIVE = 4096  # lanes that synchronise, and then go on apart from those with other masks
    PREFETCH = 8192  # a load that is not made, though the model is told of its addresses


class Command(NamedTuple):
    do: Do
    arguments: tuple[Term, ...] = ()
    writes: Writes = []  # noqa: RUF012  # made afterwards, perhaps from what was loaded
    size: int = 0  # bytes for each lane
    space: Space = Space.GLOBAL
    flags: int = 0
    target: int = 0  # a code address
    words: tuple[Term, ...] = ()  # an atomic's new words
    reduction: tuple[str, ...] = ()  # of a bulk or tensor copy: the operation, and perhaps the type
    inexact: str = ""
    guarded: bool = True  # False where the guard is part of the arguments


LOADED = tuple(Special(f"loaded {index}") for index in range(4))
LIVE, BARRIER_RESULT, CLOCK = Special("live"), Special("barrier result"), Special("clock")
"""Rows that the machine fills: the words that a command loaded, the mask of the lanes that have not exited,
what the last barrier reduced, and the count of instructions so far."""


def loaded(index: int) -> Term:
    return read(LOADED[index])
