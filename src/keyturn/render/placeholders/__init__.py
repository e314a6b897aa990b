"""The language of placeholders, such as `<path:db#password | base64encode>`. docs/placeholders.md is its manual.

- `syntax` finds placeholders in a text and parses them.
- `annotations` reads the annotations that say how an object's placeholders are resolved.
- `lookup` fetches a placeholder's value from the store and applies its modifiers.
- `jsonpath` has kubectl's JSONPath, and JSON that keeps the digits of its numbers.
- `leftovers` detects a placeholder, whole or damaged, in text that should have none.
"""

__all__ = ["annotations", "jsonpath", "leftovers", "lookup", "syntax"]
