"""Where jobs run, and the limits on their time and memory. It holds no statistics."""
