"""Compiling, random numbers, arrays and id tables. Nothing here knows of a graph."""
