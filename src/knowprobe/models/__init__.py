"""A checkpoint as a model that answers requests."""
