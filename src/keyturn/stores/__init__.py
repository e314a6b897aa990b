"""The stores that placeholders are served from, one module each."""
