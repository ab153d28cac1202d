"""Hints to the caches on global loads and stores. They change no value."""

from dataclasses import dataclass

from subptx.ptx.effects import access_of
from subptx.ptx.rewrites.rewrite import Context, Rewrite, Rewritten, unguarded
from subptx.ptx.syntax import Editor, Function, Instruction

HINTS = {
    "ld.L2::256B": "load with ld.global.L2::256B, in inline PTX",
    "ld.L1::no_allocate": "load with ld.global.L1::no_allocate, in inline PTX",
    "ld.L1::evict_last": "load with ld.global.L1::evict_last, in inline PTX",
    "ld.cs": "load with __ldcs",
    "st.cs": "store with __stcs",
}
"""Each hint, and how source gets it."""
_CACHE_OPERATORS = ("ca", "cg", "cs", "lu", "cv", "wb", "wt")


@dataclass(frozen=True)
class CacheHint(Rewrite):
    kind = "cache hints"
    hint: str  # one of HINTS

    def apply(self, function: Function, context: Context) -> Rewritten | None:
        opcode, modifier = self.hint.split(".")
        editor = Editor(function)
        for at, each in enumerate(function.body):
            if (
                isinstance(each, Instruction)
                and each.opcode == opcode
                and self.selects(each)
                and self._fits(each)
            ):
                # A cache operator stands right after the space, and the other hints just before the type.
                after = "nc" if "nc" in each.modifiers and "::" in modifier else "global"
                place = max(i for i, x in enumerate(each.modifiers) if x == after or x.startswith("L1::")) + 1
                modifiers = (*each.modifiers[:place], modifier, *each.modifiers[place:])
                editor.replace(at, [each._replace(modifiers=modifiers)])
        return unguarded(editor.finish())

    def _fits(self, instruction: Instruction) -> bool:
        """The program's own hints stay. Only the size of a fetch goes with any of the others."""
        access = access_of(instruction)
        rivals = ("L2::",) if "L2::" in self.hint else ("L1::", "L2::")
        hinted = any(
            x.startswith(rivals) or ("L2::" not in self.hint and x in _CACHE_OPERATORS)
            for x in instruction.modifiers
        )
        return access is not None and access.space == "global" and access.weak and not hinted

    def advice(self, function: Function, context: Context) -> str:
        return HINTS[self.hint] + self.where(function)
