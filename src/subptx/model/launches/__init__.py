"""The time of a whole launch. A few blocks run in the emulator, and the simulator times what they did."""
