"""The opcodes that nvdisasm's text treats in a way of their own, on any architecture."""

import re

BASE_AND_OFFSET = frozenset({"BRX", "BRXU", "CALL", "JMX", "JMXU", "RET"})
"""They print no comma between a register and the offset after it."""
HALF_OUTSIDE_BARS = frozenset({"FHADD", "FHFMA"})
"""They print |R0|.H1 where conversions print |R0.H1|."""
TAKES_LABEL = frozenset(
    {"BRA", "BRX", "BRXU", "BSSY", "CAL", "CALL", "LEPC", "PBK", "PCNT", "PRET", "RET", "SSY"}
)
"""Their last operand may be a code address, so that a bare word there is a label."""
FLOATING = re.compile(r"U?F(?!LO|OOT)|D(?!EPBAR|MMA)|V?H(?!G?MMA)|MUFU|RRO")
"""Matches the start of those whose immediates are floating-point, so that `1` means 1.0."""
