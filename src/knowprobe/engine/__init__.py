"""Runs a network quickly: batches, shared prefixes and precision. Knows no text and no task."""
