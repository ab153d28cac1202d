"""Two builds of a kernel: what corresponds to what, and why one is slower."""
