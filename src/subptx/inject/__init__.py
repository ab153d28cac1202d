"""The C library that `capture` and `exec` inject into a program, and the process that supervises it."""
