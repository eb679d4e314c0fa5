"""From the names of a model and of tasks to a run folder."""
