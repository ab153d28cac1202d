"""Rewrites of a kernel's PTX that keep its results, one to a file. rewrite.py has what they share."""
