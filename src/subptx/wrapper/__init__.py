"""The compiler wrapper: nvcc and ptxas run as usual, and each cubin is checked and optimised on the way.

A build starts this for every file, so the rest of subptx is imported only when the cache has no answer.
"""
