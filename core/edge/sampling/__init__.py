"""The nested segment tree, and diffusion."""
