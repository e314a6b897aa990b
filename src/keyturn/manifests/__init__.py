"""Reads and writes YAML and JSON exactly as kubectl understands them, and keeps the line of everything that it reads.

Text passes through the modules in this order. Other packages import them directly:

- `files` turns paths and bytes into text, and `ansible_vault` decrypts text that Ansible encrypted.
- `stream` splits the text into documents. `tree` and `json_text` parse one, with `scalars` for the meaning of words.
- `reader` checks that each is a Kubernetes object, and returns it as the `Document` of the module `document`.
- `writer` turns documents back into text, with `splice` to keep comments and layout.
"""

__all__ = [
    "ansible_vault",
    "document",
    "files",
    "json_text",
    "reader",
    "scalars",
    "splice",
    "stream",
    "tree",
    "writer",
]
