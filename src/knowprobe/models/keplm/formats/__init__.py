"""A module for each layout of a release. They import no torch until a model is loaded."""
