"""Writing winners into a program or a library. No host checks a launch there, so they must need no guard."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from subptx.api.optimize import optimize
from subptx.captures.contents import CapturedKernel
from subptx.captures.folder import Capture
from subptx.captures.variables import variables_of
from subptx.errors import Error, Unsupported
from subptx.module import Cubin
from subptx.module.bundle import Bundle
from subptx.programs.winners import Winner, load_winners
from subptx.ptx.parser import parse
from subptx.ptx.printer import format_module
from subptx.tuner.source import prepare, same_code
from subptx.tuner.variants import CUTLASS_MARK, without_mark


class Shipped(NamedTuple):
    """What became of one tuned kernel."""

    name: str
    speedup: float = 1.0  # as `tune` measured it
    reason: str = ""  # why it was left as it is; empty if it was written
    proved: bool = True


def ship(bundle: Bundle, capture: Capture, ptxas: str | Path | None = None) -> tuple[Bundle, list[Shipped]]:
    """The file with every winner that can go into it."""
    tuned, reports = load_winners(capture).kernels, []
    kernels = [each for each in capture.kernels if (each.name, each.image) in tuned]
    for file in dict.fromkeys(each.cubin for each in kernels):
        own = {each: tuned[each.name, each.image][-1] for each in kernels if each.cubin == file}
        original = capture.code(file)
        name = next(iter(own)).name
        numbers = [x.number for x in bundle.select([name], strict=False) if x.cubin.to_bytes() == original]
        if not numbers:
            reports += [
                Shipped(each.name, reason="this file does not hold the code that was captured")
                for each in own
            ]
            continue
        cubin, outcomes = _rebuilt(capture, Cubin.from_bytes(original), own, ptxas)
        for number in numbers if any(not each.reason for each in outcomes) else ():
            if edited := bundle.replace(number, cubin):
                bundle = edited
            else:
                reason = "the new code does not fit its place in the file; build with `nvcc --no-compress`"
                outcomes = [each if each.reason else Shipped(each.name, reason=reason) for each in outcomes]
        reports += outcomes
    return bundle, reports


def _rebuilt(
    capture: Capture, cubin: Cubin, winners: dict[CapturedKernel, Winner], ptxas: str | Path | None
) -> tuple[Cubin, list[Shipped]]:
    """A winner was built apart from its module's other kernels, so it is built again among them."""
    original, reports = cubin, []
    compiled: dict[CapturedKernel, Winner] = {}
    for kernel, winner in sorted(winners.items(), key=lambda item: not item[1].ptx):
        try:
            if winner.guard:
                raise Unsupported("its winner holds only for some launches, so it needs `subptx exec`")
            if winner.ptx:
                built = _compiled(capture, original, compiled | {kernel: winner}, ptxas)
            elif winner.proved:
                built = optimize(cubin.to_bytes(), kernels=[kernel.name], jobs=1).module.cubin
            else:
                raise Unsupported(
                    "its winner needs other options than its module's other kernels; use `subptx exec`"
                )
            expected = Cubin.from_bytes(capture.code(winner.cubin))
            if (
                winner.proved
                and not same_code(built.kernel(kernel.name), expected.kernel(kernel.name))
                and cubin is original
            ):
                built = (
                    expected  # one of the other schedules, which is the whole module with that kernel changed
                )
            for name in cubin.names:
                if not same_code(
                    built.kernel(name), (expected if name == kernel.name else cubin).kernel(name)
                ):
                    raise Unsupported(
                        f"building its module again gives other code for {name}; use `subptx exec`"
                    )
            if variables_of(built) != variables_of(original):
                raise Unsupported("building its module again moves its variables; use `subptx exec`")
        except Error as error:
            reports.append(Shipped(kernel.name, reason=str(error)))
            continue
        cubin, compiled = built, compiled | ({kernel: winner} if winner.ptx else {})
        reports.append(Shipped(kernel.name, winner.speedup, proved=winner.proved))
    return cubin, reports


def _compiled(
    capture: Capture, original: Cubin, winners: dict[CapturedKernel, Winner], ptxas: str | Path | None
) -> Cubin:
    first = next(iter(winners))
    text = capture.code(first.ptx).decode(errors="surrogateescape")
    module, compiler = parse(text), prepare(text, original, first.name, ptxas).compiler
    for kernel, winner in winners.items():
        function = parse(capture.code(winner.ptx).decode(errors="surrogateescape")).function(kernel.name)
        assert function
        renamed = replace(function, name=kernel.name + CUTLASS_MARK * winner.cutlass)
        module = replace(
            module, items=tuple(renamed if x is module.function(kernel.name) else x for x in module.items)
        )
    return without_mark(compiler.assemble(format_module(module), first.name))
