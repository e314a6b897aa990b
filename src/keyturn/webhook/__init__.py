"""Policies at admission: a server that the API server asks about each write."""

__all__ = ["run", "tls"]
