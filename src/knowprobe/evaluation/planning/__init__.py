"""From names and options to tasks with their items, before the model is loaded."""
