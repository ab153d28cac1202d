"""The opcodes that hold or use the address of code, which must be followed when code moves.

These hold for every architecture that can be read, also those whose instructions have no known effects.
"""

BRANCH = "BRA"
CALL = "CALL"
RETURN = "RET"
EXIT = "EXIT"
"""A kernel's metadata lists where each of these is."""
READS_OWN_ADDRESS = "LEPC"
MOVE = "MOV"
"""ptxas loads a return address with this, as a plain number."""
PUSHES_RETURN = "PRET"
"""Before Volta this pushes a return address, which makes a call of the jump before that address."""

CALLS = frozenset({CALL, "CAL"})
REGISTER_JUMPS = frozenset({"BRX", "JMX"})
"""The jumps that PUSHES_RETURN can make a call of."""
POPS = frozenset({"BRK", "CONT", "SYNC"})
"""Before Volta these go where an earlier PBK, PCNT or SSY said."""
INDIRECT = POPS | {"BRX", "BRXU"}
"""Jumps within the section, to one of the places that its metadata lists."""
ABSOLUTE = frozenset({"JMP", "JMX", "JMXU"})
"""Jumps to an address that does not count from the section or from the instruction."""
MAY_LEAVE = frozenset({CALL, "JMX"})
"""Without a label, these go to code outside the section."""
WITH_BASE = frozenset({"BRX", "BRXU", CALL, RETURN})
"""These add a register to their address, which is then the section's start."""
LOADS_ADDRESS = frozenset({MOVE, "UMOV"})
"""These hold a label as an offset from the section's start. All others hold a distance from themselves."""
TAKES_RETURN_ADDRESS = LOADS_ADDRESS | {READS_OWN_ADDRESS, PUSHES_RETURN}
ENDINGS = INDIRECT | {BRANCH, EXIT, RETURN}
"""Execution never goes on behind these, unless they have a condition."""
