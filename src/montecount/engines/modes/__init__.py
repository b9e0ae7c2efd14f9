"""The mode search: finding heavy sets of models that the samplers miss, and estimating them as strata."""
