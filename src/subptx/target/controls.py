"""The 21 control bits, which have had the same layout since Maxwell, and which values a form takes."""

from subptx.ir import MAX_STALL, SCOREBOARDS, Control

WIDTH = 21
LONGEST_WITHOUT_YIELD = 11
TAKES_WRITE, TAKES_READ = 1 << 48, 1 << 49
ANY_PAUSE = 1 << 50
"""In Form.controls, before Volta: any stall and any reuse flags go with a yield, or without one."""
TAKES_NO_WAIT = 1 << 51
METADATA_FLAG = 0b1000
"""The reuse flag of a sparse matrix product's metadata."""
PHASE = 0b11 << 17
"""The flags that print as the modifier .T or .P of a texture instruction, before Volta."""
_NO_SCOREBOARD = 7


def pack(control: Control) -> int:
    """The bits of a control code whose fields are in range."""
    write, read = (_NO_SCOREBOARD if n is None else n for n in (control.write, control.read))
    flags = control.reuse | control.other
    return (
        control.stall | (not control.yields) << 4 | write << 5 | read << 8 | control.wait << 11 | flags << 17
    )


def unpack(bits: int, reusable: int, controls: int = 0) -> Control:
    """The inverse of pack. The top four bits mean reuse only in a form that has it, and without a yield."""
    write, read = (None if n == _NO_SCOREBOARD else n for n in (bits >> 5 & 7, bits >> 8 & 7))
    yields, flags = not bits & 16, bits >> 17
    reuse = flags if reusable and not yields else 0
    if controls & ANY_PAUSE:
        reuse = flags & reusable  # ptxas also sets flags where there is no register
    return Control(bits & 15, yields, write, read, bits >> 11 & 63, reuse, flags ^ reuse)


def flags_bit(control: Control) -> int:
    """The bit of Form.controls that says whether these flags may go with this yield and stall."""
    row = 2 if control.stall == 0 and control.yields else int(control.yields)
    return 1 << 16 * row + (control.reuse | control.other)


def objection(control: Control, controls: int, reusable: int) -> str | None:
    """Why a form with these Form.controls and these reuse bits cannot have this control code."""
    if not 0 <= control.stall <= MAX_STALL:
        return f"a stall is 0 to {MAX_STALL}, not {control.stall}"
    tied = not controls & ANY_PAUSE
    if tied and not control.yields and not 1 <= control.stall <= LONGEST_WITHOUT_YIELD:
        return (
            f"a stall of {control.stall} needs the yield flag: only 1 to {LONGEST_WITHOUT_YIELD} go without"
        )
    for name, number, bit in (("write", control.write, TAKES_WRITE), ("read", control.read, TAKES_READ)):
        if number is not None and not 0 <= number < SCOREBOARDS:
            return f"a {name} scoreboard is 0 to {SCOREBOARDS - 1}, not {number}"
        if number is not None and not controls & bit:
            return f"it takes no {name} scoreboard"
    if control.wait >> SCOREBOARDS:
        return f"only scoreboards 0 to {SCOREBOARDS - 1} can be waited for"
    if control.wait and controls & TAKES_NO_WAIT:
        return "it cannot wait for a scoreboard: put the wait on a NOP before it"
    if tied and control.reuse and control.yields:
        return "reuse flags cannot go with the yield flag"
    if control.reuse & ~reusable:
        return f"it takes no reuse flag in slot {(control.reuse & ~reusable).bit_length() - 1}"
    if not tied and control.other & reusable:
        return f"other={control.other:#x} would be read as reuse flags"
    if tied and control.other and reusable and not control.yields:
        return f"other={control.other:#x} would be read as reuse flags: it needs the yield flag"
    if control.other >> 4 or not controls & flags_bit(control):
        return f"it does not take the flags {control.reuse | control.other:#x} with this stall and yield"
    return None
