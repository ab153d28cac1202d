"""Instruction scheduling: the order of instructions, and their scoreboards, stalls and reuse flags."""
