"""What the workers of a group exchange, and how they merge it."""
