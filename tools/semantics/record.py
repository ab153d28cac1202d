"""Record a digest of what a GPU computes for each form, which the tests then hold `semantics` to.

    python -m tools.semantics.record [--forms FILE] [--keep FILE]

Forms come from the corpus, which must have been built, and from forms.txt; or with --forms from a file of one
to a line. --keep saves, for those that `semantics` gets wrong, the GPU's results.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from subptx.api.assembler import assemble
from subptx.runtime import driver
from subptx.runtime.sandbox import Sandbox
from subptx.text.instructions import parse_operation
from subptx.workers import spread
from tools.corpus import ROOT, cubins
from tools.semantics import forms, probes, wgmma
from tools.semantics.gpu import answers, gpu_name, outputs

ANSWERS = ROOT / "tests" / "data" / "semantics" / "forms.json"
_SHARES = 8
Answer = tuple[str, probes.Words | None] | None
"""A digest, and the results if `semantics` gets them wrong. None if the GPU traps."""


def image_of(form: str) -> bytes:
    operation = parse_operation(form)
    return assemble(probes.kernel_text(operation, probes.threads_for(operation)), form).cubin.to_bytes()


def recorded(texts: list[str]) -> tuple[str, dict[str, Answer]]:
    """The GPU's name, and its answer to each form."""
    images, found = list(map(image_of, texts)), dict[str, Answer]()
    while (done := len(found)) < len(texts):
        with Sandbox() as sandbox:
            (gpu,) = sandbox.stream(gpu_name)
            try:
                for text, results in zip(
                    texts[done:], sandbox.stream(answers, texts[done:], images[done:]), strict=True
                ):
                    agrees = np.array_equal(probes.emulated(parse_operation(text)), results)
                    found[text] = probes.digest(results), None if agrees else results
            except driver.Fault as error:
                print(f"{texts[len(found)]}: {error}", flush=True)
                found[texts[len(found)]] = None
    return gpu, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--forms", type=Path)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=ANSWERS)
    options = parser.parse_args()
    texts = (
        options.forms.read_text().splitlines()
        if options.forms
        else forms.forms([*forms.in_files(cubins()), *forms.listed()])
    )
    gpu, digests, wrong, illegal = "", {}, {}, []
    for _, (gpu, found) in spread(recorded, [(texts[first::_SHARES],) for first in range(_SHARES)]):  # noqa: B007
        illegal += [text for text, each in found.items() if each is None]
        digests |= {text: each[0] for text, each in found.items() if each}
        wrong |= {text: each[1] for text, each in found.items() if each and each[1] is not None}
    digests, illegal = dict(sorted(digests.items())), sorted(illegal)
    record = {"format": 1, "gpu": gpu, "cases": probes.CASES, "traps": illegal, "digests": digests}
    with Sandbox() as sandbox:
        products = sandbox.stream(outputs, [(wgmma.launch(x), wgmma.image(x)) for x in wgmma.cases()])
        record["wgmma"] = dict(zip(map(str, wgmma.cases()), products, strict=True))
    options.output.write_text(json.dumps(record, indent=0) + "\n")
    if options.keep:
        np.savez_compressed(options.keep, **wrong)
    print(f"{len(digests)} forms ran, {len(illegal)} trapped, and {len(wrong)} differ from `semantics`")


if __name__ == "__main__":
    main()
