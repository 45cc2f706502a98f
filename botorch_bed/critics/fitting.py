"""Fitting a network to a fixed set of examples, without overfitting it."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from botorch_bed.core.clock import Allowance
from botorch_bed.core.seeding import generator
from botorch_bed.critics.soap import Soap

_HELD_OUT_EVERY = 12
_MOST_HELD_OUT = 32
_NUM_CHECKS = 12
_PATIENCE = 3
# Like a prior on the weights, the decay counts for less as the examples grow in number.
_MOST_DECAY, _DECAY_EXAMPLES = 0.4, 1500
# The rate holds for about a third of the steps, then falls to just above 0.
_COOLING, _COLD_AT = 1.5, 1.02
# The average forgets the first, poor weights quickly, and later spans about 100 steps.
_FORGETTING, _LEAST_FORGETTING = 8, 0.01
# Until examples have been seen a few times, a dip of a few thousandths is noise, not overfitting.
_FRESH_EPOCHS, _HARMLESS_DIP = 3, 0.002


def fit_network(
    network: nn.Module,
    objective: Callable[[Tensor], Tensor],
    count: int,
    *,
    num_steps: int,
    batch_size: int = 256,
    rate: float = 5e-3,
    seed: int,
    worth: int | None = None,
    num_checks: int = _NUM_CHECKS,
) -> None:
    """Ascend `objective(indices)`, a mean over some of `count` examples, in place.

    The same examples are held out however many are appended later. The weights kept are the
    running average that did best on them, and fitting ends once they only get worse.
    Under a time limit, it takes at most half of what is left. The default batch size and rate
    suit a network of two or three narrow layers. `worth` is the number of measurements, if that
    is not the number of examples.
    """
    index = torch.arange(count)
    held_out = index % _HELD_OUT_EVERY == 0
    train, test = index[~held_out], index[held_out]
    test = test[:: math.ceil(len(test) / (_MOST_HELD_OUT * batch_size))]
    rng = generator(seed, "batches")
    optimizer = Soap(
        network.parameters(), rate, decay=min(_MOST_DECAY, _DECAY_EXAMPLES / (worth or count))
    )
    weights = [parameter.data for parameter in network.parameters()]
    average = copy.deepcopy(weights)

    @torch.no_grad()
    def score_average() -> float:
        current = copy.deepcopy(weights)
        torch._foreach_copy_(weights, average)
        parts = test.tensor_split(math.ceil(len(test) / (4 * batch_size)))
        score = sum(objective(part).item() * len(part) for part in parts) / len(test)
        torch._foreach_copy_(weights, current)
        return score

    allowance = Allowance()
    best, best_score, misses = copy.deepcopy(average), score_average(), 0
    for step in range(1, num_steps + 1):
        done = allowance.progress(step / num_steps)
        batch = train[torch.randint(len(train), (batch_size,), generator=rng)]
        with torch.enable_grad():
            optimizer.step(-objective(batch), rate * min(1.0, _COOLING * (_COLD_AT - done)))
        share = max(_LEAST_FORGETTING, _FORGETTING / (step + _FORGETTING))
        torch._foreach_lerp_(average, weights, share)
        if done == 1 or (num_steps - step) % math.ceil(num_steps / num_checks) == 0:
            score = score_average()
            fresh = step * batch_size < _FRESH_EPOCHS * len(train)
            misses = 0 if score > best_score or fresh else misses + 1
            if score > best_score - fresh * _HARMLESS_DIP or math.isnan(best_score):
                best, best_score = copy.deepcopy(average), score
            if misses == _PATIENCE or done == 1:
                break
    torch._foreach_copy_(weights, best)
