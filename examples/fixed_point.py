"""Print fixed_point.cu's kernel for Maxwell, with one XMAD for each product.

    python examples/fixed_point.py > fixed_point.sass
    subptx explain fixed_point.sass

XMAD multiplies 16-bit halves and adds a word, and `.H1` picks an upper half, so nothing is unpacked.
The assembler chooses the control codes, the pairs that issue together and the reuse flags.
"""

from collections.abc import Iterator

ROWS, COLUMNS, SUMS = 8, 12, 16  # the first register of each
BANKS = 4

OPENING = """.subptx 1
.arch sm_52

.kernel fixed_point
.param a, 8
.param b, 8
.param c, 8
.param k, 4

    S2R R0, SR_CTAID.X
    S2R R1, SR_TID.X
    LEA R2.CC, R0, c[0x0][a], 0x4
    LEA.HI.X R3, R0, c[0x0][a+0x4], RZ, 0x4
    LEA R4.CC, R1, c[0x0][b], 0x4
    LEA.HI.X R5, R1, c[0x0][b+0x4], RZ, 0x4
    XMAD R1, R0, c[0x0][0x8], R1                // the thread's number: blockIdx.x * blockDim.x + threadIdx.x
    XMAD.PSL R0, R0.H1, c[0x0][0x8], R1
    MOV R1, c[0x0][k]
    MOV R7, c[0x0][0x14]                        // gridDim.x
    MOV R6, c[0x0][0x8]                         // blockDim.x"""
TRIP = f"""loop:
    LDG.E.128 R{ROWS}, [R2]
    IADD32I R1, R1, -0x1
    LDG.E.128 R{COLUMNS}, [R4]
    ISETP.NE.AND P0, PT, R1, RZ, PT
    LEA R2.CC, R7, R2, 0x4
    LEA.HI.X R3, R7, R3, RZ, 0x4
    LEA R4.CC, R6, R4, 0x4
    LEA.HI.X R5, R6, R5, RZ, 0x4"""
CLOSING = """    @P0 BRA loop
    LEA R2.CC, R0, c[0x0][c], 0x8
    LEA.HI.X R3, R0, c[0x0][c+0x4], RZ, 0x8"""


def half(first: int, index: int) -> str:
    """One of eight 16-bit numbers in four registers."""
    return f"R{first + index // 2}{'.H1' * (index % 2)}"


def products() -> Iterator[tuple[int, int]]:
    """Rows and columns, in a zigzag over pairs of registers, so that each step fetches one new source.

    Four products share a pair. The first of them is one whose sum lies in another bank than the new source.
    """
    for down in range(4):
        for step, across in enumerate(range(4)[:: 1 if down % 2 else -1]):
            fetched = across if step else down
            columns = sorted((2 * across, 2 * across + 1), key=lambda column: column % BANKS == fetched)
            yield from ((row, column) for column in columns for row in (2 * down, 2 * down + 1))


def lines() -> Iterator[str]:
    """The whole file."""
    yield OPENING
    yield from (f"    MOV R{SUMS + index}, RZ" for index in range(64))
    yield TRIP
    for row, column in products():
        total = f"R{SUMS + 8 * row + column}"
        yield f"    XMAD.S16.S16 {total}, {half(ROWS, row)}, {half(COLUMNS, column)}, {total}"
    yield CLOSING
    yield from (f"    STG.E.128 [R2+{4 * index:#x}], R{SUMS + index}" for index in range(0, 64, 4))
    yield "    EXIT"


if __name__ == "__main__":
    print(*lines(), sep="\n")
