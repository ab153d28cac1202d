"""What subptx knows of each architecture. `target_for("sm_90a")` gives all of it, as one Target."""

from functools import cache, cached_property

from subptx.errors import Unsupported
from subptx.ir import Effects, Kernel, Operation
from subptx.target.abi import Abi, abi_for, reserved_shared_of
from subptx.target.controls import TAKES_NO_WAIT, TAKES_READ, TAKES_WRITE
from subptx.target.effects import effects_in, effects_of, spelling_of
from subptx.target.fields import Field
from subptx.target.machine import Machine, machine_for
from subptx.target.tables import Tables, tables_for
from subptx.target.timing import Timing, timing_for


class Target:
    """One architecture. Each part is read on first use, and raises Unsupported where there is none.

    Kepler, for one, has encodings but no effects, and sm_72 has only the sizes that decide occupancy.
    """

    def __init__(self, arch: str) -> None:
        self.arch = arch

    @cached_property
    def tables(self) -> Tables:
        """How its instructions are encoded."""
        return tables_for(self.arch)

    @cached_property
    def abi(self) -> Abi:
        """The conventions of its driver and of ptxas."""
        return abi_for(self.arch)

    @cached_property
    def machine(self) -> Machine:
        """The sizes of its SM."""
        return machine_for(self.arch)

    @cached_property
    def timing(self) -> Timing:
        """The distances between instructions that make code safe."""
        return timing_for(self.arch)

    @property
    def reserved_shared(self) -> int:
        """The driver's bytes before a block's own shared memory. This is known even where `abi` is not."""
        return reserved_shared_of(self.arch)

    def effects(self, operation: Operation) -> Effects:
        """An operation's description, its operands' roles, and the registers that it reads and writes."""
        return effects_of(self.arch, operation)

    def effects_in(self, kernel: Kernel) -> list[Effects]:
        """The effects of each instruction of a kernel."""
        return effects_in(kernel)

    def can_wait(self, operation: Operation) -> bool:
        """Whether an operation's control code may wait for scoreboards. WARPGROUP.DEPBAR's may not."""
        return not spelling_of(self.arch, operation).form.controls & TAKES_NO_WAIT

    def takes_scoreboard(self, operation: Operation, write: bool) -> bool:
        """Whether an operation's control code may name a write scoreboard, or a read scoreboard."""
        return bool(spelling_of(self.arch, operation).form.controls & (TAKES_WRITE if write else TAKES_READ))

    def is_confirmed(self, operation: Operation) -> bool:
        """Whether a compiler was seen to emit this form. If not, its unprinted bits are a guess."""
        return bool(spelling_of(self.arch, operation).form.seen)

    def reuse_operands(self, operation: Operation) -> dict[int, int]:
        """For each reuse flag that an operation takes, the index of the operand that it marks."""
        return spelling_of(self.arch, operation).reuse

    def descriptor_field(self, operation: Operation) -> Field | None:
        """Among an operation's hidden bits, the number of the memory descriptor that it reads, if any."""
        return spelling_of(self.arch, operation).form.descriptor

    def require_readable(self) -> None:
        """Refuse an architecture whose kernels cannot be read."""
        abi_for(self.arch)

    def require_measured(self, unverified: bool) -> None:
        """Refuse to write code by distances that no GPU has confirmed, unless the user accepts that."""
        if not self.timing.measured_on and not unverified:
            reason = "is not confirmed on hardware; --unverified accepts that"
            raise Unsupported(f"the timing of {self.arch} {reason}")


@cache
def target_for(arch: str) -> Target:
    """The Target of an architecture such as "sm_90a"."""
    return Target(arch)
