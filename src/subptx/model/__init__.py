"""Estimates of speed: occupancy, and the register banks."""
