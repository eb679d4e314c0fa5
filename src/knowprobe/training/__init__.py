"""Ways to answer that learn from a task's own data: fine-tuning, linear probes and few-shot episodes."""
