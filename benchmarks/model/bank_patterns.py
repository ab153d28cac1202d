"""The instruction patterns that banks.py times. Each is a loop body, one instruction to a line.

Nothing interlocks, so a pattern runs at the speed of its register traffic whatever its values are.
R2 and R3 hold shared-memory addresses; R8 to R39 are sources, R40 to R47 results, R48 to R63 loaded.
"""

import random
from collections.abc import Iterator
from itertools import product

Pattern = tuple[str, ...]
HIT = 2  # in place of a bank: the operand comes from the reuse cache
_PLAIN = "[B------:R-:W-:-:S01] "


def line(text: str) -> str:
    """An instruction that issues back to back, unless it has a control code of its own."""
    return text if text.startswith("[") else _PLAIN + text


def ffma(position: int, banks: tuple[int, ...], result: int, cached: tuple[int, ...] = (0, 0, 0)) -> str:
    """An FFMA whose sources lie in these banks. A HIT is one register for ever, in bank `cached[slot]`."""
    sources = [
        f"R{32 + 2 * slot + cached[slot]}.reuse"
        if bank == HIT
        else f"R{8 + 8 * slot + position % 4 * 2 + bank}"
        for slot, bank in enumerate(banks)
    ]
    return f"FFMA R{40 + position % 4 * 2 + result}, {', '.join(sources)}"


def _uncached(rng: random.Random) -> Iterator[Pattern]:
    """Two fresh reads beside one hit, or three fresh reads, in every short cycle and in random long ones."""
    for banks in product((0, 1), repeat=3):
        for second in product((0, 1), repeat=3):
            yield ffma(0, banks, 0), ffma(1, second, 1)
    for slot in range(3):
        pairs = [(*pair[:slot], HIT, *pair[slot:]) for pair in product((0, 1), repeat=2)]
        for cycle in product(pairs, repeat=2):
            for cached, results in product((0, 1), ((0, 0), (0, 1))):
                yield tuple(ffma(i, cycle[i], results[i], (cached,) * 3) for i in range(2))
        for length in (3, 4, 6, 8) * 10:
            yield tuple(ffma(i, rng.choice(pairs), rng.randrange(2)) for i in range(length))


def _simple() -> Iterator[Pattern]:
    """One instruction's reads: other opcodes, repeated registers, operands that are not registers."""
    forms = ["FFMA R40, {}, {}, {}", "FMUL R40, {}, {}", "FADD R40, {}, {}", "FFMA R40, {}, {}, UR4"]
    forms += ["FFMA R40, {}, UR4, {}", "FFMA R40, {}, 1.5, {}", "@P6 FFMA R40, {}, {}, {}"]
    for form in forms:
        for sources in product(("R8", "R9", "R10", "R12"), repeat=form.count("{}")):
            if sources[0] == "R8":
                yield (form.format(*sources),)
                yield form.format(*sources), "FMUL R41, R20, 2"
                yield form.format(*sources), "FMUL R41, R21, 2"


def _survival() -> Iterator[Pattern]:
    """What may stand between a reuse flag and its hit. A miss shows as three reads of one bank."""
    between = [
        "NOP",
        "FMUL R42, R9, R11",
        "FMUL R42, R20, R11",
        "FADD R42, R9, R11",
        "FMUL R42, R9, 2",
        "MOV R42, R9",
    ]
    between += [
        "UIADD3 UR8, UR9, 0x1, URZ",
        "LDS R48, [R2]",
        "LDS R48, [R3]",
        "LDS R48, [UR6]",
        "MUFU.RSQ R48, R9",
    ]
    between += [
        "IADD3 R42, R9, 0x1, RZ",
        "IMAD R42, R9, 0x3, RZ",
        "FMUL R42, RZ, RZ",
        "@P6 FMUL R42, R9, R11",
    ]
    for flag in (".reuse", ""):
        hit = f"FFMA R40, R8{flag}, R10{flag}, R12{flag}"
        for other in between:
            yield (hit, other, *[hit] * (1 if other.startswith(("F", "N", "@")) else 8))
        for stall in (2, 4):
            yield (f"[B------:R-:W-:-:S0{stall}] {hit}", *[hit] * 7)
        yield ("[B------:R-:W-:Y:S01] FFMA R40, R8, R10, R12", *[hit] * 7)
        yield hit, f"IADD3 R42, R8{flag}, R10{flag}, R12{flag}"


def _intruders() -> Iterator[Pattern]:
    """One instruction of another kind in a stream of FFMAs that would run at full rate."""
    streams = [
        [(HIT, 0, 1), (HIT, 1, 0)],
        [(HIT, 0, 0), (HIT, 1, 1)],
        [(HIT, HIT, 0), (HIT, HIT, 1)],
        [(HIT,) * 3],
    ]
    others = [
        "NOP",
        "LDS R48, [R2]",
        "LDS R49, [R2]",
        "LDS.64 R48, [R2]",
        "LDS.128 R48, [R2]",
        "LDS.128 R48, [R3]",
    ]
    others += [
        "LDS.128 R48, [UR6]",
        "LDS.128 R48, [R4]",
        "LDS.128 R48, [R5]",
        "LDS R48, [UR6]",
        "STS [R2], R9",
    ]
    others += ["STS.128 [R2], R8", "MUFU.RSQ R48, R8", "MUFU.RSQ R49, R9", "IADD3 R48, R9, 0x1, RZ"]
    others += ["IMAD R48, R9, 0x3, RZ", "FSETP.GEU.AND P2, PT, R9, 2, PT", "ULDC.64 UR8, c[0x0][0x210]"]
    for stream, results, other in product(streams, ((0,), (0, 1), (1, 0), (0, 0, 1, 1)), others):
        yield (other, *(ffma(i, stream[i % len(stream)], results[i % len(results)]) for i in range(16)))
    for stream, results, burst in product(streams[:2], ((0,), (0, 1), (0, 0, 1, 1)), (2, 4)):
        for gap in (0, 1, 2, 3, 4, 7):
            body = [ffma(i, stream[i % 2], results[i % len(results)]) for i in range(16 * burst)]
            for load in reversed(range(burst)):
                body.insert(load * gap, f"LDS.128 R{48 + 4 * load}, [R2]")
            yield tuple(body)


def _mixed(rng: random.Random) -> Iterator[Pattern]:
    """Random arithmetic with random flags, some of it among other units' instructions."""
    arithmetic = ["FFMA {}, {}, {}, {}"] * 3 + ["FMUL {}, {}, {}", "FADD {}, {}, {}"]
    others = ["IADD3 {}, {}, {}, {}", "FMNMX {}, {}, {}, PT", "IMAD {}, {}, {}, {}"]
    for case in range(400):
        forms, flags, body = arithmetic[: 3 + case % 2 * 2] + others * (case % 4 == 3), rng.random(), []
        sources = [8, 16, 24]
        for _ in range(12):
            form = rng.choice(forms)
            sources = [
                s if rng.random() < 0.55 else 8 + 8 * k + rng.randrange(4) for k, s in enumerate(sources)
            ]
            used = sources[::2] if form.startswith("FADD") else sources
            names = [f"R{source}" + ".reuse" * (rng.random() < 0.4 + flags) for source in used]
            body.append(form.format(f"R{40 + rng.randrange(8)}", *names))
        yield tuple(body)


def patterns() -> dict[str, list[Pattern]]:
    """All patterns, by family."""
    rng = random.Random(0)
    families = {
        "uncached": _uncached(rng),
        "simple": _simple(),
        "survival": _survival(),
        "intruders": _intruders(),
        "mixed": _mixed(rng),
    }
    return {name: list(dict.fromkeys(family)) for name, family in families.items()}
