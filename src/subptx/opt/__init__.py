"""The optimiser. Start at optimizer.py, which picks a result, and pipeline.py, which lists the passes."""
