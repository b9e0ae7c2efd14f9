"""The loop that runs the portfolio's tasks on the runtime, and records them in a checkpoint."""
