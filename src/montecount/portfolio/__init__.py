"""What runs next on each component. It uses no threads, clocks or files."""
