"""The optimiser's policy: each threshold by which it decides what to try and what to keep, with its reason.

None of these decides whether code is right; the proof does that. Rates and latencies are not here either:
they are measured, and come from the GPU's profile. A *share* is a fraction of a kernel's predicted time.
"""

# What the code does not tell

ASSUMED_TRIPS = 16
"""How often a loop is taken to run. It need only make a loop's body outweigh the code around it."""
DEEPEST_NEST = 6
"""Loops nested deeper weigh no more, which keeps the scheduler's costs within 64 bits."""
FEW_WARPS = 6
"""With more warps than this on a sub-core, latencies are hidden so well that moving loads only does harm."""
HIDING_EXPONENT = 1.6
"""The share of a warp's idle cycles that no other fills falls with this power of the number of warps.
It is above 1 because such a cycle needs all the others to be idle too."""
LEAST_EXPOSED_SHARE = 0.03
"""However many warps there are, an idle cycle costs this much, so that of two orders the tighter wins."""

# What is added to the profile's latencies, which are those of a lone warp

LOAD_QUEUEING = 13
"""Cycles for a load. It takes a path that the whole SM shares, behind other warps' accesses, and must then
find a free write port. A load that comes too early costs only a register. The benchmarks' gains were measured
with 36 cycles for a shared-memory load, which on Hopper this makes up."""
READ_QUEUEING = 6
"""Cycles until a load or store has read its sources: only its own sub-core's queue is in the way."""
UNIT_QUEUEING = 5
"""Cycles for any other result, such as a special function's. Less is ahead of it than of a load."""
L2_HIT_RATE = 0.5
"""The code does not tell whether a global load hits the L2 cache, so it is scheduled for the mean of both."""

# Which kernels are searched

MAX_INSTRUCTIONS = 100_000
"""A larger kernel is refused, which bounds the time and memory that one kernel can take."""
LEAST_LOSS = 0.01
"""A kernel that loses a smaller share to register banks and waiting cannot repay a search."""

# Where in a kernel

LEAST_LOOP_LOSS = 0.003
"""A loop that loses a smaller share is left in its order, so that the search's moves go to the others."""
COSTLY_SHARE = 0.1
"""Only a loop that takes this share has its instructions rewritten: elsewhere no gain would show."""
ALU_MARGIN = 1.1
"""Work leaves the ALU while it stays the busiest by this factor: limits that are close delay each other."""

# Deleting instructions

SEQUENCE_SOURCES = 11
"""A shorter sequence is sought among about so many of the values that lead to a result."""
PROOFS_PER_VALUE = 2
"""So many guesses that fit the samples go to the solver. If those are wrong, the samples miss a rare case."""
LEAST_ADDRESS_STEPS = 4
"""A wide multiply-add takes three issue slots, so it replaces no fewer instructions than this."""
NEAR_VALUE = 40
"""A predicate, or a value that is cheap to make again, is reused only within so many instructions."""
SPARE_REGISTERS = 2
"""What a pass that counts registers leaves free, since vectors must be aligned."""
OCCUPANCY_STEPS = 2
"""Registers are lowered by at most so many steps of occupancy."""
OCCUPANCY_DOUBT = 1.03
"""The build with more warps wins even if predicted so much slower: loads take longer than the model's do."""
LEAST_INTEGER_SHARE = 0.08
"""A kernel with less integer work and copying is not lifted: too little could be deleted."""
MANY_COPIES = 0.1
"""With a small budget a kernel is lifted only for this share of copies, which ptxas leaves around a wgmma."""
LEAST_SAVED_SHARE = 0.03
"""With fewer of its instructions deleted, a kernel keeps the compiler's registers and scoreboards."""
LATE_READ_REACH = 10
"""For so many instructions after a load or store, its sources are not overwritten if registers allow."""

# Loads that start sooner, for a known launch

LEAST_WAITING_TO_LOOK_AHEAD = 0.25
"""Loops look ahead only if this share goes in waiting for global loads. With less, the extra instructions
have cost more than they saved."""
BUSY_DRAM = 0.7
"""Nor do they if DRAM is busy for this share: further requests would only queue."""
BUSY_SM = 0.8
"""A block prefetches for a later one only if no part of the SM is busy for this share."""
ENOUGH_IN_FLIGHT = 24 << 10
"""And only if the blocks on an SM load fewer bytes. So many cover DRAM's latency at its full rate."""
ALL_FROM_DRAM = 0.9
"""And only for loads of which this share come from DRAM. Otherwise it evicts what would have been a hit."""
PREFETCHED_TRIPS, PREFETCHED_WAVES = 4, (0.75, 1, 0.5)
"""How far ahead a prefetch runs. Half as many trips do nearly as well, and so does any of those waves."""
LEAST_FROM_DRAM = 0.25
"""A load gets a prefetch only if DRAM answers this share of its misses. It goes no further than L2."""
MOST_COMMON_SHARE = 0.5
"""And only if under this share of its sectors are loaded by most blocks."""
MOST_STRAY_SHARE = 0.002
"""A prefetch needs no guard if those past the end of its array take a smaller share."""
LEAST_MISSES = 0.1
"""A load is started a trip early only if it misses the L1 cache so often."""
LONGEST_LOOP_AHEAD = 400
"""A loop with more instructions has other work to hide a load behind."""
MOST_COPIED_AHEAD = 40
"""Instructions that are repeated to find the address and the guard of a load in the next trip."""

# Which plans are tried

LARGE_KERNEL = 8_000
"""A kernel with more instructions is only reordered, since each further plan costs as much time again."""
LEAST_BANK_LOSS = 0.01
"""Registers are renamed only if the plans before have left this share lost to the banks."""
LEAST_WAITING_TO_LOOSEN = 0.0025
"""Scoreboards are assigned anew only if waiting costs this share. It needs no registers, so it is cheap."""
LEAST_WAITING_TO_HOIST = 0.01
"""Loads are hoisted only if waiting costs this share, since hoisting takes registers and upsets the banks."""
MOST_PLANS = 4
"""There are no more that search."""
SEEDS = 4
"""How often `tune` gets each plan. The model cannot choose among the results, but a GPU can."""

# How hard the scheduler searches

MOVES_PER_INSTRUCTION = 2500
"""Annealing moves, which decide the compile time: seconds for a thousand instructions."""
MOSTLY_INTEGER_SHARE, INTEGER_MOVES_DIVISOR = 0.3, 3
"""A simplified kernel with this share of integer work gets so many times fewer: its order matters little."""
USUAL_MOVES, MOST_MOVES = 2_000_000, 10_000_000
"""Beyond the first a search gets a third as many moves for each instruction, and it stops at the second."""
TEMPERATURE = 0.2
"""In cycles, where annealing starts: well below one conflict, so that it keeps what is good in its start."""
REFINING_TEMPERATURE = 0.1
"""After renaming, the order needs only mending where the allocator did not follow a hint."""

# What a budget buys

SECONDS_TO_CHECK, SECONDS_TO_SIMPLIFY, SECONDS_TO_PLAN = 0.0008, 0.0015, 0.0004
"""For each instruction: reading, predicting and proving; the passes in SSA form; and a plan but for its
moves."""
SECONDS_TO_MOVE = 0.0000004
"""For one annealing move for each instruction."""
FEWEST_MOVES = 400
"""For each instruction. So many find most of what the model can see in tensor-core kernels."""
TRITON_SECONDS = 0.0012
"""The budget for each instruction inside Triton's compiler, which itself takes about 0.0009."""

# How far loads move

GLOBAL_LOAD_REACH = 512
"""A global load should be free to move up by so many instructions, which is about its latency."""
LEAST_LOAD_REACH, MOST_LOAD_REACH = 16, 160
"""Other loads get the first, and two more for each spare register up to the second: a load that moves up
holds its register for longer."""
FEW_WARPS_MARGIN = 12
"""With FEW_WARPS, a result gets so many cycles more before its wait: a late one would idle the sub-core."""
LONG_LATENCY, LONG_LATENCY_WEIGHT = 100, 0.5
"""A latency of more cycles counts for this much, since other blocks hide part of it."""
CROWDING_WEIGHT = 0.4
"""For shared-memory loads that come in a burst: the sub-cores share one path, so they only queue."""
FEEDING_WEIGHT = 0.25
"""What a global load needs is drawn up with it by this much, or the load would stay stuck behind it."""

# Which result is kept

SIMULATED_LOOPS = 4
"""So many of the costliest inner loops are simulated. The rest take little time, and are only estimated."""
ISSUE_BOUND_SHARE = 0.92
"""A loop that uses this share of its issue slots is bound by them, and then the model is at its best."""
LEAST_GAIN_IF_ISSUE_BOUND = 1.015
"""In the loop that gains most. The model cannot tell much smaller differences."""
LEAST_GAIN_OTHERWISE = 1.04
"""Where issue slots are not the limit, loops with small predicted gains have run 5% slower."""
LEAST_KERNEL_GAIN = 1.005
"""The whole kernel must gain too, but by little, since its trip counts are guesses."""
LAUNCH_FINALISTS = 3
"""With a launch, so many of the best builds are emulated and timed by the model."""
LEAST_LAUNCH_GAIN = 1.03
"""With a launch the prediction covers the whole kernel, and its memory. Less is within the model's error.
A build that only has fewer instructions needs no more than LEAST_KERNEL_GAIN."""
