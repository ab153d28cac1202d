"""Making every rewritten kernel round as the original does.

PTX leaves two things to ptxas. It may fuse a product into a sum, unless either has a rounding mode. And it
may work out an approximate operation, such as rsqrt.approx, by other means when the operand is a constant. A
rewrite can change both decisions. So they are read from the original's machine code, through a line table
that maps it to PTX instructions, and written into the PTX. Each build is then held to the same table.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from subptx.errors import Unsupported
from subptx.ir import ZERO, Action, File, Float, Kernel, NumberType, Operand, Operation, Reg
from subptx.ptx.effects import is_pure
from subptx.ptx.flow import Graph
from subptx.ptx.printer import format_instruction
from subptx.ptx.syntax import Editor, Function, Instruction, Module, Statement, bytes_of, instruction
from subptx.target import target_for
from subptx.target.fields import double_value

_ROUNDINGS = frozenset({"rn", "rz", "rm", "rp"})
FUSED, SUM, PRODUCT, APPROXIMATE = Action.MULTIPLY_ADD, Action.ADD, Action.MULTIPLY, Action.APPROXIMATE

Usage = dict[int, frozenset[str]]
"""By the origin of a PTX instruction, the kinds of floating-point operation that ptxas made of it."""
_ABSENT = frozenset({"absent"})
"""Of a sum that ptxas dropped or shared with another, so that it is not known how it would round."""


class Pinned(NamedTuple):
    """A module that leaves ptxas no choice, as far as PTX can say so, and what its builds must keep to."""

    module: Module
    required: Usage

    def objection(self, build: Kernel) -> str:
        """Why a traced build may round differently from the original; empty if it cannot."""
        for origin, kinds in usage_of(build).items():
            required = self.required.get(origin)
            if required is not None and not _rounds_alike(kinds, required):
                return f"it rounds differently at {_describe(self.module, origin)}"
        return ""


def _rounds_alike(kinds: frozenset[str], required: frozenset[str]) -> bool:
    """Doubling is as exact by a sum as by a product, so only the other two kinds must be as required."""
    if FUSED in required or required == _ABSENT:
        return kinds == required
    return kinds & {FUSED, APPROXIMATE} == required & {APPROXIMATE}


def _functions(module: Module) -> list[Function]:
    return [each for each in module.items if isinstance(each, Function)]


def _describe(module: Module, origin: int) -> str:
    found = (
        each for function in _functions(module) for each in function.instructions if each.origin == origin
    )
    return f"`{format_instruction(next(found))}`"


def usage_of(traced: Kernel) -> Usage:
    """Read it from a build of PTX that was printed with `traced`."""
    kinds: dict[int, set[str]] = defaultdict(set)
    for operation, _, tag in traced.instructions:
        if (kind := _kind(traced, operation)) and tag in traced.lines:
            kinds[traced.lines[tag].line].add(kind)
    return {origin: frozenset(each) for origin, each in kinds.items()}


def _kind(kernel: Kernel, operation: Operation) -> str | None:
    """ptxas also writes sums, products and constants as fused operations, with an operand of 1 or 0."""
    traits = target_for(kernel.arch).effects(operation).traits
    if traits.action is not APPROXIMATE and traits.type in (None, NumberType.INT):
        return None
    if traits.action is not FUSED:
        return traits.action if traits.action in (SUM, PRODUCT, APPROXIMATE) else None
    first, *middle, last = operation.operands[1:]
    if _is_zero(first):
        return None
    ones = [x for x in middle if isinstance(x, Float) and abs(double_value(x.bits)) == 1]
    return (
        PRODUCT
        if _is_zero(last) and isinstance(last, Reg) and last.negate
        else SUM
        if ones == middle
        else FUSED
    )


def _is_zero(operand: Operand) -> bool:
    return isinstance(operand, Reg) and operand.number == ZERO


def _is_unrounded(each: Instruction, *opcodes: str) -> bool:
    return (
        each.opcode in opcodes and each.type.startswith(("f", "bf")) and _ROUNDINGS.isdisjoint(each.modifiers)
    )


def _is_approximate(each: Instruction) -> bool:
    return "approx" in each.modifiers or "full" in each.modifiers


def approximates(module: Module) -> bool:
    """Whether it has an operation that ptxas may work out exactly in one build, and not in another."""
    return any(_is_approximate(each) for function in _functions(module) for each in function.instructions)


def leaves_a_choice(module: Module) -> bool:
    """Whether two builds of it could round differently."""
    code = [each for function in _functions(module) for each in function.instructions]
    fusable = any(_is_unrounded(x, "add", "sub") for x in code) and any(_is_unrounded(x, "mul") for x in code)
    return fusable or approximates(module)


def pin(module: Module, traced: Kernel) -> Pinned:
    """`traced` is the module's build, which must be the original code. Raises Unsupported where it cannot."""
    usage, required = usage_of(traced), Usage()
    for function in _functions(module):
        graph, editor = Graph(function), Editor(function)
        required |= _keep_approximations(graph, editor, usage) | _Sums(graph, editor, usage, traced).pin()
        module = module.with_function(editor.finish() or function)
    return Pinned(module, required)


def same_choices(module: Module, first: Kernel, second: Kernel) -> bool:
    """Whether two traced builds of a module that has not been pinned round alike."""
    try:
        pinned = pin(module, first)
        return pinned.module == pin(module, second).module and not pinned.objection(second)
    except Unsupported:
        return usage_of(first) == usage_of(second)


def _never_constant(graph: Graph) -> set[str]:
    """The registers whose values come from memory or a thread's index, whatever is made a constant."""

    def varies(each: Instruction) -> bool:
        if not is_pure(each):
            return {"param", "local"}.isdisjoint(each.modifiers) and each.opcode in (
                "ld",
                "atom",
                "shfl",
                "tex",
            )
        inputs = [name for name in each.sources if graph.function.type_of(name) not in (None, "pred")]
        combine = all if each.opcode == "selp" and len(inputs) == 2 else any
        indexed = not {"%tid.x", "%ctaid.x"}.isdisjoint(each.operands)
        return indexed or (
            combine(name in found for name in inputs) and (each.opcode != "selp" or len(inputs) == 2)
        )

    found, size = set(graph.writers), -1
    while size != (size := len(found)):
        found = {name for name in found if all(varies(graph.instructions[at]) for at in graph.writers[name])}
    return found


def _from_the_launch(graph: Graph) -> set[str]:
    """The registers that ptxas cannot have taken for constants in the original."""
    found, size = set[str](), -1
    while size < (size := len(found)):
        for each in graph.instructions.values():
            # Any name that no instruction writes is a parameter, a variable or a special register.
            if any(name in found or name not in graph.writers for name in each.sources):
                found.update(name for name in each.results if len(graph.writers[name]) == 1)
    return found


def _keep_approximations(graph: Graph, editor: Editor, usage: Usage) -> Usage:
    """Hide from ptxas each operand that a rewrite could make a constant. Returns those that it did fold."""
    approximations = {at: each for at, each in graph.instructions.items() if _is_approximate(each)}
    # Two divisions by one number share a reciprocal, which the line table gives to only one of them.
    computed = {x.operands[-1] for x in approximations.values() if APPROXIMATE in usage.get(x.origin, ())}
    computed |= _from_the_launch(graph) if approximations else set()
    varying = _never_constant(graph) if approximations else set()
    folded = Usage()
    for at, each in approximations.items():
        operand = each.operands[-1]
        if operand not in computed and operand not in varying:
            folded[each.origin] = usage.get(each.origin, frozenset())
        elif operand not in varying and (kind := graph.function.type_of(operand)):
            width = 8 * bytes_of(kind)
            zero, wide, hidden = editor.register("b32"), editor.register(f"b{width}"), editor.like(operand)
            hiding = [
                instruction("mov.u32", zero, "%dynamic_smem_size"),
                instruction("shr.u32", zero, zero, 31),
                instruction(f"cvt.u{width}.u32", wide, zero),
                instruction(f"xor.b{width}", hidden, operand, wide),
            ]
            editor.replace(at, [*hiding, each._replace(operands=(*each.operands[:-1], hidden))])
    return folded


class _Product(NamedTuple):
    """An operand of a sum that is a product which ptxas could have fused."""

    side: int  # the operand's position
    at: int  # of the mul
    negated: bool


class _Sums:
    """Gives each sum and product of one function a rounding mode, or fuses them as the original does."""

    def __init__(self, graph: Graph, editor: Editor, usage: Usage, traced: Kernel) -> None:
        self._graph, self._editor, self._usage, self._traced = graph, editor, usage, traced
        self._factors: dict[int, list[str]] = {}

    def pin(self) -> Usage:
        """Returns what ptxas made of each sum. Those that PTX cannot express are left, and only checked."""
        code, loose, required = self._graph.instructions, set[int](), Usage()
        shared: dict[object, frozenset[str]] = defaultdict(frozenset)  # ptxas computes equal sums only once
        for each in code.values():
            shared[each.opcode, each.operands[1:]] |= self._usage.get(each.origin, frozenset())
        for at, each in code.items():
            if _is_unrounded(each, "add", "sub"):
                kinds = self._usage.get(each.origin) or shared[each.opcode, each.operands[1:]]
                products = list(self._products(at))
                if FUSED in kinds and len(kinds) > 1:
                    raise Unsupported(f"ptxas fuses only some of its copies of `{format_instruction(each)}`")
                if FUSED in kinds and products:
                    self._fuse(at, products[0] if len(products) == 1 else self._fused_one(each, products))
                elif FUSED in kinds or (products and not kinds):
                    loose.update(product.at for product in products)
                    required[each.origin] = kinds or _ABSENT
                else:
                    self._editor.replace(at, [_rounded(each)])
                    required[each.origin] = kinds
        for at, each in code.items():
            if _is_unrounded(each, "mul"):
                factors = zip(self._factors.get(at, ()), each.operands[1:], strict=False)
                copies = [instruction(f"mov.b{8 * bytes_of(each.type)}", *pair) for pair in factors]
                self._editor.replace(at, [*copies, each if at in loose else _rounded(each)])
        return required

    def _writer(self, name: str, reader: int) -> int | None:
        """The one instruction whose result a reader is sure to get."""
        graph = self._graph
        writers = graph.writers.get(name, [])
        near = [at for at in writers if at < reader and graph.block_of[at] == graph.block_of[reader]]
        at = near[-1] if near else writers[0] if len(writers) == 1 else None
        return None if at is None or graph.instructions[at].guard else at

    def _products(self, at: int) -> Iterator[_Product]:
        code = self._graph.instructions
        for side in (1, 2):
            writer, negated = self._writer(code[at].operands[side], at), False
            while (
                writer is not None
                and code[writer].opcode in ("mov", "neg")
                and "{" not in code[writer].operands[0]
            ):
                negated ^= code[writer].opcode == "neg"
                writer = self._writer(code[writer].operands[1], writer)
            if (
                writer is not None
                and _is_unrounded(code[writer], "mul")
                and code[writer].type == code[at].type
            ):
                yield _Product(side, writer, negated)

    def _fused_one(self, each: Instruction, products: list[_Product]) -> _Product:
        """Of two products, the one that is not the addend of the machine instruction."""
        origins = [self._graph.instructions[product.at].origin for product in products]
        computed = [origin in self._usage for origin in origins]
        if computed[0] != computed[1] or origins[0] == origins[1]:
            return products[computed[0]]
        addends = set(_addend_origins(self._traced, each.origin))
        if len(addends) == 1 and addends <= set(origins):
            return products[origins[0] in addends]
        raise Unsupported(f"it is not clear which product ptxas fused into `{format_instruction(each)}`")

    def _fuse(self, at: int, product: _Product) -> None:
        """The factors are copied where the product is, since their registers may change before the sum."""
        editor, each = self._editor, self._graph.instructions[at]
        bits = f"b{8 * bytes_of(each.type)}"
        first, second = self._factors.setdefault(product.at, [editor.register(bits), editor.register(bits)])
        terms = {product.side: first, 3 - product.side: each.operands[3 - product.side]}
        code: list[Statement] = []
        for side in (1, 2):
            if (each.opcode == "sub" and side == 2) != (side == product.side and product.negated):
                code.append(instruction(f"neg.{each.type}", opposite := editor.register(bits), terms[side]))
                terms[side] = opposite
        operands = each.operands[0], terms[product.side], second, terms[3 - product.side]
        editor.replace(at, [*code, _rounded(each)._replace(opcode="fma", operands=operands)])


def _rounded(each: Instruction) -> Instruction:
    return each._replace(modifiers=("rn", *each.modifiers))


def _addend_origins(traced: Kernel, origin: int) -> Iterator[int]:
    """For each machine instruction of an origin, that of the nearest earlier one that writes its addend."""
    writers: dict[int, int] = {}
    for operation, _, tag in traced.instructions:
        line = traced.lines[tag].line if tag in traced.lines else 0
        addend = operation.operands[-1] if operation.operands else None
        if line == origin and _kind(traced, operation) == FUSED:
            yield writers.get(addend.number, 0) if isinstance(addend, Reg) and addend.file is File.R else 0
        result = operation.operands[0] if operation.operands else None
        if isinstance(result, Reg) and result.file is File.R:
            writers[result.number] = line
