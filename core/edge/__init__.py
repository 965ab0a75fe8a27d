"""The edge model: vectors for src and dst, from a stream of edges."""
