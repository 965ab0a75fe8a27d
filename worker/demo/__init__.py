"""The demo's broker and its stream."""
