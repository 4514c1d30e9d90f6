"""Policy search for offloading."""

from pace_algos.search.algorithm import PolicySearch
from pace_algos.search.policy import OffloadPolicy

__all__ = ["OffloadPolicy", "PolicySearch"]
