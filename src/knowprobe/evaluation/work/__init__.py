"""What a loaded model does with the tasks: answering prompts, or learning from their data."""
