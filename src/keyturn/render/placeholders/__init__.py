"""What placeholders look like and what they mean."""
