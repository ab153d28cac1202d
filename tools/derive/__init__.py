"""Derives the instruction tables from what nvdisasm prints. See docs/tables.md."""
