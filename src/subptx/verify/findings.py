"""What the checks report."""

from dataclasses import dataclass
from enum import StrEnum

from subptx.ir import SourceLine


class Code(StrEnum):
    """The kinds of finding and of warning. The values are public and stable."""

    STALL_RAW = "stall-raw"
    STALL_WAW = "stall-waw"
    STALL_WAR = "stall-war"
    SCOREBOARD_RAW = "scoreboard-raw"
    SCOREBOARD_WAW = "scoreboard-waw"
    SCOREBOARD_WAR = "scoreboard-war"
    SCOREBOARD_DELAY = "scoreboard-delay"
    WGMMA_ACCUMULATOR = "wgmma-accumulator"
    WGMMA_OPERAND = "wgmma-operand"
    STALE_REUSE = "stale-reuse"
    YIELD_TRAP = "yield-trap"
    SHORT_STALL = "short-stall"
    SHORT_GAP = "short-gap"
    ILLEGAL_CONTROL = "illegal-control"
    MISALIGNED = "misaligned"
    REGISTER_LIMIT = "register-limit"
    UNINITIALIZED = "uninitialized"
    DIFFERENT_FLOW = "different-flow"
    DIFFERENT_ORDER = "different-order"
    DIFFERENT_VALUE = "different-value"
    DIFFERENT_COLLECTIVE = "different-collective"
    LOST_WAIT = "lost-wait"
    DIFFERENT_RESOURCES = "different-resources"
    LOAD_BEFORE_GRID_WAIT = "load-before-grid-wait"
    EARLY_ARRIVAL = "early-arrival"
    UNFENCED_STORE = "unfenced-store"
    UNAWAITED_COPY = "unawaited-copy"
    SHARED_RACE = "shared-race"
    NOT_AWAITED = "not-awaited"
    MISSING_PROXY_FENCE = "missing-proxy-fence"
    UNINITIALIZED_SHARED = "uninitialized-shared"
    MBARRIER_NOT_READY = "mbarrier-not-ready"
    BLOCK_NOT_RUNNING = "block-not-running"
    DIVERGENT_BARRIER = "divergent-barrier"
    OUT_OF_BOUNDS = "out-of-bounds"
    MISALIGNED_ACCESS = "misaligned-access"
    DEADLOCK = "deadlock"
    TRAP = "trap"
    WRONG_VALUE = "wrong-value"


@dataclass(frozen=True)
class Site:
    """An instruction, by its offset in bytes from the kernel's start."""

    offset: int
    text: str
    source: SourceLine | None = None
    thread: str | None = None  # that ran it, where an emulated launch tells


@dataclass(frozen=True)
class Finding:
    """One fault. It shows at `site`; a hazard between two instructions begins at `origin`."""

    code: Code
    message: str
    fix: str
    site: Site | None = None  # None where the fault lies outside the code
    origin: Site | None = None
    path: tuple[tuple[int, int], ...] = ()
    """The straight runs from origin to site, as the offsets of their first and last instructions."""
    shortfall: int = 0
    """The cycles of stall that are missing, where stalls are the cure."""

    @property
    def offset(self) -> int:
        """Where it shows, or 0 outside the code."""
        return self.site.offset if self.site else 0


@dataclass(frozen=True)
class Emulated:
    """What the emulated part of a launch showed."""

    blocks: tuple[str, ...] = ()  # those that ran, each the first of its cluster
    instructions: int = 0  # of warps
    findings: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    harmless: int = 0  # pairs of instructions that race, with no effect on the outputs
    unsupported: str | None = None
    compared: bool = False  # with an unoptimised build
