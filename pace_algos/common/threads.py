"""Torch's thread count while a learner runs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads, or the present number if None.

    Small networks gain nothing from more than one, and lose much when torch's threads wait for a busy core.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
