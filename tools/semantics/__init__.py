"""Asking a GPU what instructions compute. docs/emulator.md has the commands."""
