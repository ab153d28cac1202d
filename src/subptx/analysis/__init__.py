"""Facts about a kernel: control flow, liveness, live ranges, pending results, dependences."""
