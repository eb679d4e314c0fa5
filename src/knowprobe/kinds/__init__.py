"""The kinds of task: each turns facts into requests, and answers into rows."""
