"""The text around a placeholder or token, and how a value must be written there for its consumer to read it."""
