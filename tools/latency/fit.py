"""Write the timing table of an architecture that no GPU has confirmed: where ptxas departs from its family's.

    python -m tools.latency.fit ARCH

A distance falls to the shortest that ptxas leaves, and rises only where ptxas pads for it. The corpus's
benchmark, CUB and CUTLASS kernels are set aside, so that the tests can try the table on unseen code.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from subptx import toolkit
from subptx.target.facts import facts_for
from subptx.target.tables import DATA
from subptx.target.timing import ANY
from tools import corpus
from tools.derive.architectures import ARCHITECTURES
from tools.derive.samples import compile_samples
from tools.latency.mine import GAPS, MIN_STALL, Sighting, Sightings, mine

SET_ASIDE = ("benchmarks", "cccl", "cutlass")
_TOLERATED = "tolerated_stall"
_CHAINS = 80
_PEERS = 3
_FAR = Sighting(sys.maxsize, False, "")
_FAMILIES = {
    "sm_75": "turing",
    **dict.fromkeys(("sm_80", "sm_86", "sm_89"), "ampere"),
    **dict.fromkeys(("sm_100", "sm_120"), "blackwell"),
}


def departures(facts: dict[str, Any], sightings: Sightings) -> Iterator[str]:
    """The TOML for the cells that must change, each with the instructions that show it."""
    rows: dict[tuple[str, str, str], dict[str, Sighting]] = defaultdict(dict)
    for (kind, file, row, column), sighting in sorted(sightings.items()):
        rows[(_TOLERATED, "", "") if kind == MIN_STALL else (kind, file, row)][column or row] = sighting
    for (kind, file, row), seen in rows.items():
        if kind not in (GAPS, _TOLERATED):
            table = facts[kind][file]
            seen = _changes(table[row], seen) if row in table else _new_row(table[ANY], seen)
        if seen:
            yield f"\n[{'.'.join(filter(None, (kind, file, row and _key(row))))}]"
            yield from (f"{_key(column)} = {x.distance}  # {x.example}" for column, x in seen.items())


def _changes(known: dict[str, int], seen: dict[str, Sighting]) -> dict[str, Sighting]:
    """Columns that ptxas does not show go with those that it does and that had the same distance."""
    before = {column: known.get(column, known[ANY]) for column in (*known, *seen)}
    shown = {column: x for column, x in seen.items() if x.padded or x.distance <= before[column]}
    after = {column: Sighting(distance, False, "unchanged") for column, distance in before.items()} | shown
    for column in before.keys() - shown.keys():
        peers = sorted((x.distance, name) for name, x in shown.items() if before[name] == before[column])
        if len(peers) >= _PEERS:
            distance, peer = peers[(len(peers) - 1) // 2]
            after[column] = min(Sighting(distance, False, f"as for {peer}"), seen.get(column, _FAR))
    rest = after[ANY].distance
    return {column: x for column, x in after.items() if x.distance != known.get(column, rest)}


def _new_row(fallback: dict[str, int], seen: dict[str, Sighting]) -> dict[str, Sighting]:
    """For a role that has no row, unless the fallback holds: its usual padding, and the exceptions."""
    if all(x.distance >= fallback.get(column, fallback[ANY]) and not x.padded for column, x in seen.items()):
        return {}
    padded = sorted(x for x in seen.values() if x.padded)
    usual = padded[(len(padded) - 1) // 2] if len(padded) >= _PEERS else min(seen.values())
    exceptions = {name: x for name, x in seen.items() if x.distance < usual.distance or x.padded}
    return {ANY: usual} | {name: x for name, x in exceptions.items() if x.distance != usual.distance}


def _key(name: str) -> str:
    return name if name.isidentifier() else f'"{name}"'


def main(name: str) -> None:
    """Start from the family's table alone, and add what ptxas shows."""
    architecture, ptxas = ARCHITECTURES[name], toolkit.find("ptxas")
    names = ", ".join(f'"{each}"' for each in sorted({name, architecture.target}))
    head = [
        f"# Written by tools.latency.fit: where ptxas {toolkit.release(ptxas)} departs from its family.",
        "format = 1",
        f"architectures = [{names}]",
        f'extends = "{_FAMILIES[name]}"',
    ]
    path = DATA / f"{name}.timing.toml"
    path.write_text("\n".join([*head, ""]))
    cubins = [cubin for cubin in corpus.cubins(architecture.target) if cubin.parent.name not in SET_ASIDE]
    sightings = mine(architecture.target, [*cubins, compile_samples(ptxas, architecture)], _CHAINS)
    path.write_text("\n".join([*head, *departures(facts_for(name, "timing"), sightings), ""]))


if __name__ == "__main__":
    main(*sys.argv[1:])
