"""Estimates of speed: cycles, occupancy and memory traffic. Nothing here decides whether code is safe."""
