"""Knowledge compilation to decision-DNNF, on which any weighted count takes one pass."""
