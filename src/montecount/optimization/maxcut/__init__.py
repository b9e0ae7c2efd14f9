"""The maximum cut problem and its searches."""
