"""What the command line can say about an inventory."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class InventorySettings:
    suffix: str = "-secret"
    key: str = "prod"
    # Raw `-e` arguments: `k=v k2=v2`, JSON or YAML, or `@file`. They may hold values.
    extra_vars: tuple[str, ...] = field(default=(), repr=False)
    vault_password_file: Path | None = None
    # The processor time that rendering one entry may take.
    max_entry_seconds: float = 5.0
