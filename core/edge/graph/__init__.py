"""Nodes and edges, and how they expire."""
