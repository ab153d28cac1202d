"""Hazards and equivalence, judged from written code alone. Shares no logic with the optimiser."""
