"""Finds entity mentions, and adds knowledge to a text."""
