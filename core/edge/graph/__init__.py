"""The plain data: nodes, their ids, the edge log, the clock, and dirty tracking."""
