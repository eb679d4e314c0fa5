"""Knowledge-enhanced checkpoints as their authors released them, a module for each format."""
