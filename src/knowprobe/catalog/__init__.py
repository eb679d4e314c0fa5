"""Finds and validates the definitions of tasks."""
