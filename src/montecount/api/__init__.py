"""The entry points: count, sample, marginals, prepare, optimize and solve."""
