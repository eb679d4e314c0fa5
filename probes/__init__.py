"""Knowledge probes: a folder for each family, with its definition and its card."""
