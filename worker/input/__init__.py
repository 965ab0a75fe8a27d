"""From topics and files to events."""
