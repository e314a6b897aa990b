"""x"""

from keyturn.policy.simulate.simulation import apply_policies

__all__ = ["apply_policies"]
