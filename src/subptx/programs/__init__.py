"""Tuning the kernels of a captured program, and running the program with the winners."""
