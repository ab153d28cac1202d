"""Launches from real programs: recording them, keeping them in a folder, and replaying them."""
