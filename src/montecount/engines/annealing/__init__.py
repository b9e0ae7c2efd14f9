"""Population annealing: weighted Metropolis chains whose density is concentrated onto the models."""
