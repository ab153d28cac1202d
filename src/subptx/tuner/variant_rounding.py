"""Whether a compiler variant rounds as the original does. Equal outputs on one launch do not show that."""

from subptx import toolkit
from subptx.errors import Error
from subptx.module import Cubin
from subptx.ptx.parser import parse
from subptx.ptx.rounding import leaves_a_choice, same_choices
from subptx.tuner.ptx import redeclared
from subptx.tuner.source import Compiler, same_code, shaping
from subptx.tuner.subject import Subject
from subptx.tuner.variants import Variant


def rounding_objection(subject: Subject, variant: Variant, cubin: Cubin) -> str:
    """Empty if the variant's cubin is sure to. Both are built again, with a line table into the PTX."""
    assert subject.ptx
    (text, given), name = subject.ptx, subject.name
    try:
        module = parse(text, "its PTX").for_kernel(name)
        if not leaves_a_choice(module):
            return ""
        own = Compiler(toolkit.find("ptxas", given.ptxas), "", subject.cubin.arch, shaping(given.options))
        other = own._replace(
            ptxas=variant.ptxas, options=own.options + variant.options, cutlass=variant.cutlass
        )
        limited = parse(redeclared(text, name, name, variant.limit)).for_kernel(name)
        first, second = own.build(module, name).kernel(name), other.build(limited, name).kernel(name)
        if not same_code(first, subject.cubin.kernel(name)) or not same_code(second, cubin.kernel(name)):
            return "its rounding cannot be checked: a line table changes its code"
    except Error as error:
        return f"its rounding cannot be checked: {str(error).splitlines()[-1]}"
    return "" if same_choices(module, first, second) else "may round differently: ptxas fused other products"
