"""The type that secret bytes travel in, so that printing one by mistake shows nothing."""


class Value:
    """Bytes that do not print. Every use of the content goes through `reveal`, which is easy to audit."""

    __slots__ = ("_content",)

    def __init__(self, content: bytes) -> None:
        self._content = content

    def reveal(self) -> bytes:
        """Return the secret bytes. The caller must keep them out of logs, messages and command lines."""
        return self._content

    def __len__(self) -> int:
        return len(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __repr__(self) -> str:
        return "<value>"
