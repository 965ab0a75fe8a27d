"""Adapters from core's models to the loop."""
