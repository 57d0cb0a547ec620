"""The child processes that run tasks."""
