"""Changes to a kernel, one to a file. pipeline.py puts them in order."""
