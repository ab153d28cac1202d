"""Measuring a GPU's core with microbenchmarks, for the cycle model."""
