"""Facts about a kernel, as side tables: control flow, pending results, live ranges, dependences."""
