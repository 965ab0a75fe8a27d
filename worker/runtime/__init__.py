"""The loop, its states, the task, and when to commit."""
