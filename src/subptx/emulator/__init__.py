"""Running a Hopper kernel on the CPU.

`program` turns its instructions into steps and commands. `interpreter` runs those for the warps of one
cluster, as compiled code, and hands the rare ones to `cluster`. `grid` runs the clusters of a launch. With
`shadow` and `clocks`, a run also notes accesses to shared memory that nothing orders.
"""
