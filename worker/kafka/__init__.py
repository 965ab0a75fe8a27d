"""Clients, topics, the group and the transaction. Nothing here knows of a model."""
