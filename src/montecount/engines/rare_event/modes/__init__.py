"""A search for an event's modes that does not rely on the score's slope, and estimators that use them."""
