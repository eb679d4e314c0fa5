"""A reader for each benchmark's files, and what those readers share."""
