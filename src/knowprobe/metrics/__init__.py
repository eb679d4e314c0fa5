"""Per-item rows to scores, intervals and paired tests."""
