"""Values as expressions over unknowns, and the ways to decide whether two of them are always equal.

Integer and predicate instructions mean what `semantics` says. Every other one, floating-point arithmetic and
matrix products included, is an unknown function of its operands, so nothing can replace it.
"""
