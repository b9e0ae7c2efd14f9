"""Engines that call a SAT solver. They run in child processes, so they avoid importing kernels."""
