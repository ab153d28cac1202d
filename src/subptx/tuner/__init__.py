"""Searching compiler variants and schedules on a GPU."""
