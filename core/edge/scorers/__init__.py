"""What a row means, and how it is trained: one scorer for each preset."""
