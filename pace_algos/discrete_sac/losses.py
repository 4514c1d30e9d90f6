"""The losses of discrete soft actor-critic (PACE eq. 21–22, ARLO eq. 23–25), as exact sums over actions.

`log_probs` come from `masked_log_softmax` and `q_values` have the critics on their first axis.
"""

import torch

_COMMON_WEIGHT = 0.2


def soft_value(
    log_probs: torch.Tensor, q_values: torch.Tensor, legal: torch.Tensor | None, temperature: torch.Tensor
) -> torch.Tensor:
    """Σ π (min Q − α log π) over legal actions. The actor's loss is its negative."""
    gains = q_values.amin(dim=0) - temperature * log_probs
    return (log_probs.exp() * (gains if legal is None else gains.masked_fill(~legal, 0.0))).sum(dim=-1)


def critic_loss(errors: torch.Tensor, scale: torch.Tensor | float, group: int) -> torch.Tensor:
    """The mean square of `errors` in units of `scale`, with less weight on the part that a group has in common.

    A group played the same episode, so that part is mostly the episode's luck, and the rest is due to the actions.
    """
    if group == 1:
        return (errors / scale).square().mean()
    if isinstance(scale, torch.Tensor):
        scale = scale.view(-1, group).mean(dim=-1, keepdim=True)
    errors = errors.view(len(errors), -1, group) / scale
    return (errors - (1 - _COMMON_WEIGHT) * errors.mean(dim=-1, keepdim=True)).square().mean()


def entropy(log_probs: torch.Tensor) -> torch.Tensor:
    return -(log_probs.exp() * log_probs).sum(dim=-1)


def target_entropy(legal: torch.Tensor | None, num_actions: int, share: float) -> torch.Tensor:
    """A share of the most entropy that each state's legal actions allow. A fixed target could be out of reach."""
    counts = torch.tensor(num_actions) if legal is None else legal.sum(dim=-1).clamp(min=1)
    return share * counts.log()
