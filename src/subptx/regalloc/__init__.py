"""Register allocation: which register, and so which bank, holds each value."""
