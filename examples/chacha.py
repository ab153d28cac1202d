"""ChaCha20's block function with the Builder. Run this file to check it on a GPU and race it with chacha.cu.

Hopper runs integer additions, logic and shifts in one pipe that takes an instruction every other cycle, and
integer multiplications in another. So every addition here is a multiplication by 1, and one rotation in four
is a multiplication by a power of 2, whose two halves the next instructions put together.
"""

from pathlib import Path

import numpy as np

import subptx

THREADS, ROUNDS = 256, 20
OR_XOR = 0x56  # the truth table with which LOP3 gives (a | b) ^ c


def mixes(round_number: int):
    """A round as steps of `x[total] += x[addend]; x[mixed] = rotate(x[mixed] ^ x[total])`, four abreast."""
    lean = round_number % 2
    quarters = [[4 * row + (i + row * lean) % 4 for row in range(4)] for i in range(4)]
    for total, addend, mixed, rotation in ((0, 1, 3, 16), (2, 3, 1, 12), (0, 1, 3, 8), (2, 3, 1, 7)):
        yield [(quarter[total], quarter[addend], quarter[mixed], rotation) for quarter in quarters]


def reference(states: np.ndarray, times: int) -> np.ndarray:
    for _ in range(times):
        x = states.T.copy()
        for total, addend, mixed, rotation in (m for n in range(ROUNDS) for step in mixes(n) for m in step):
            x[total] += x[addend]
            x[mixed] ^= x[total]
            x[mixed] = x[mixed] << rotation | x[mixed] >> 32 - rotation
        states = states + x.T
    return states


def build(multiplied: tuple[int, ...] = (16,)) -> subptx.Module:
    """chacha(uint4 *states, int times). The `multiplied` rotations go to the multiplier."""
    k = subptx.Builder("chacha", threads=THREADS)
    states, times = k.parameter("states", 8), k.parameter("times", 4)
    thread, block, left, own = (
        k.register("thread"),
        k.register("block"),
        k.register("left"),
        k.register("own", 2),
    )
    state, more = k.register("state", 16), k.predicate("more")
    k.S2R(thread, "SR_TID.X")
    k.S2R(block, "SR_CTAID.X")
    k.LDC[64](own, states)
    k.LDC(left, times)
    k.IMAD(thread, block, THREADS, thread)
    k.IMAD.WIDE.U32(own, thread, 64, own)
    for i in range(0, 16, 4):
        k.LDG.E[128](state[i : i + 4], [own, 4 * i])

    def added(value, parts):
        for part in parts:
            result = k.register("sum")
            k.IMAD(result, part, 1, value)
            value = result
        return value

    def rotated(value, rotation):
        result = k.register("rotated", 2 if rotation in multiplied else 1)
        if len(result) == 2:
            k.IMAD.WIDE.U32(result, value, 1 << rotation, "RZ")
        else:
            k.SHF.L.W.U32.HI(result, value, rotation, value)
        return result

    top = k.place(k.label("top"))
    with k.reorder():
        x = list(state)  # each word is one register, or two whose bits do not overlap
        for step in (step for number in range(ROUNDS) for step in mixes(number)):
            for total, addend, _, _ in step:
                x[total] = added(x[total], x[addend])
            for total, _, mixed, _ in step:
                parts, x[mixed] = list(x[mixed]), k.register("mixed")
                k.LOP3.LUT(x[mixed], parts[0], [*parts, "RZ"][1], x[total], OR_XOR, "!PT")
            for _, _, mixed, rotation in step:
                x[mixed] = rotated(x[mixed], rotation)
        for word, parts in zip(state, x, strict=True):
            for part in parts:
                k.IMAD(word, part, 1, word)
        k.IADD3(left, left, -1, "RZ")
        k.ISETP.GT.AND(more, "PT", left, 0, "PT")
    k.BRA(top, when=more)
    for i in range(0, 16, 4):
        k.STG.E[128]([own, 4 * i], state[i : i + 4])
    k.EXIT()
    return k.build()


def main() -> None:
    blocks, times = 132 * 40, 32
    states = np.random.default_rng(0).integers(0, 1 << 32, (blocks * THREADS, 16), np.uint32)
    launch = subptx.Launch(grid=blocks, block=THREADS, arguments=[states, times])
    run = subptx.run(launch, Path(__file__).with_suffix(".cu"), build(), outputs=True)
    assert run.identical
    np.testing.assert_array_equal(run.kernels[1].outputs["arg0"][::997], reference(states[::997], times))
    print(f"Both agree with NumPy. Measured on {run.gpu}, with a noise of {run.noise:.2%}:")
    for name, kernel in zip(("CUDA C++", "Builder"), run.kernels, strict=True):
        print(f"{name:9} {states.nbytes * times / kernel.seconds / 1e9:,.0f} GB/s  {kernel.speedup:.3f}x")


if __name__ == "__main__":
    main()
