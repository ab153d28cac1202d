"""Per-architecture data: encodings, effects and latencies."""
