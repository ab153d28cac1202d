"""Races through memory: accesses that no barrier, wait or fence puts in order."""
