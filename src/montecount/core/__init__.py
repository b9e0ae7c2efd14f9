"""The protocols and value types that all layers share."""
