"""Whether a simulator's gradient can be followed, variable by variable and outcome by outcome."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from botorch_bed.core.errors import InputError, SimulatorError
from botorch_bed.core.seeding import generator
from botorch_bed.models.gradient_checks import Outcomes, has_jump, has_true_slope
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Runner, Simulator
from botorch_bed.space import DesignSpace

_NUM_THETAS, _SEED = 16, 0
_NUM_CHECKED_DESIGNS, _NUM_CHECKED_THETAS = 4, 4
# Torch differentiates these without complaint, and always gets zero.
_FLAT_OPERATIONS = tuple(
    f"{name}Backward"
    for name in ("Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn", "Normal", "Poisson", "Bernoulli")
)


class SlopeRecord:
    """What is known of one simulator's slopes, so that an optimizer pays for each check once.

    BoTorch never shows a model its bounds. So checks keep to the box of the designs seen so far,
    which `optimize_acqf` fills with its raw samples.
    """

    def __init__(self, dim: int) -> None:
        self.box = torch.tensor([[torch.inf], [-torch.inf]], dtype=torch.float64).repeat(1, dim)
        # By outcome and column: the width of box up to which the slope needs no further check.
        self.trusted: dict[tuple[int, int], float] = {}

    def include(self, designs: Tensor) -> None:
        rows = designs.detach().to("cpu", torch.float64).flatten(0, -2)
        low, high = rows.aminmax(dim=0)
        self.box = torch.stack([low.minimum(self.box[0]), high.maximum(self.box[1])])

    def is_trusted(self, outcome: int, column: int) -> bool:
        return self.box[:, column].diff().item() <= self.trusted.get((outcome, column), -1.0)

    def misleads(
        self, simulator: Simulator, prior: Prior, design: Tensor, outcome: int, column: int
    ) -> bool:
        """Whether the outcome changes with this variable in a way that autograd does not see."""
        function, (low, high) = _outcome_of(simulator, prior, outcome), self.box[:, column].tolist()
        # One value shows no range, so try the value's own size, and then at least 1.
        reaches = [0.0] if low < high else sorted({abs(low) or 1.0, max(1.0, abs(low))})
        misled = False
        for reach in reaches:
            bounds = self.box.clone()
            bounds[0, column], bounds[1, column] = low - reach, high + reach
            if verdict := has_true_slope(function, design, bounds, column, _SEED):
                self.trusted[outcome, column] = torch.inf
                return False
            misled |= verdict is False
        if not misled:
            # A variable that changed nothing may yet do so over a wider range.
            self.trusted[outcome, column] = 2 * (high - low)
        return misled


_RECORDS: WeakKeyDictionary[Simulator, dict[int, SlopeRecord]] = WeakKeyDictionary()


def record_of(simulator: Simulator, dim: int) -> SlopeRecord:
    return _RECORDS.setdefault(simulator, {}).setdefault(dim, SlopeRecord(dim))


def misleading_columns(simulator: Simulator, prior: Prior, bounds: Tensor) -> list[int]:
    """The variables that are free within `2 x d` bounds, and whose slope is missing or wrong."""
    record, centre = record_of(simulator, bounds.shape[1]), bounds.mean(0, keepdim=True)
    record.include(bounds)
    free = (bounds[0] < bounds[1]).nonzero().flatten().tolist()
    return [column for column in free if record.misleads(simulator, prior, centre, 0, column)]


@torch.enable_grad()
def require_gradients(runner: Runner, prior: Prior, space: DesignSpace, q: int) -> None:
    """Refuse a simulator with no gradient, or with one that is zero in some design variable."""
    if not runner.simulator.differentiable:
        raise _no_gradients("this simulator is a black box")
    flat = space.bounds[0] < space.bounds[1]
    for seed in range(_NUM_CHECKED_DESIGNS):
        design = space.sample(q, seed).requires_grad_()
        try:
            y = runner.run(prior.sample(_NUM_CHECKED_THETAS, seed), design, seed)
        except SimulatorError as error:
            raise _no_gradients(
                f"asking for them failed with {error.__cause__ or error!r}"
            ) from error
        if y.requires_grad:
            # Squares, since outcomes may have a constant sum.
            (slope,) = torch.autograd.grad(y.square().nansum(), design, materialize_grads=True)
            flat &= ~slope.nan_to_num(0.0, 0.0, 0.0).any(0).bool()
    if names := [name for name, zero in zip(space.names, flat, strict=True) if zero]:
        raise _no_gradients(
            f"this simulator's gradient in {names} is zero at every design tried, as happens when "
            "it rounds the design or draws counts"
        )


def _no_gradients(reason: str) -> InputError:
    return InputError(
        f"Gradient ascent needs gradients, but {reason}. Write the simulator in torch or Pyro with "
        'reparameterized noise, and do not hide it with as_black_box(); or use method="auto", '
        "which needs no gradients."
    )


def jumps_within(simulator: Simulator, prior: Prior, bounds: Tensor) -> bool:
    """Whether the outcome jumps, on a line along some variable through a random row."""
    shares = torch.rand(1, bounds.shape[1], dtype=torch.float64, generator=generator(_SEED))
    row, function = bounds[0].lerp(bounds[1], shares), _outcome_of(simulator, prior, 0)
    return any(
        has_jump(function, *(end.where(chosen, row) for end in bounds))
        for chosen in torch.eye(bounds.shape[1], dtype=torch.bool)[bounds[0] < bounds[1]]
    )


def responds_to_design(y: Tensor, design: Tensor) -> bool:
    """Whether the autograd graph has a path from y to the design that is not flat everywhere."""
    return any(node is design.grad_fn for node in _ancestors(y))


def is_optimized(designs: Tensor, column: int) -> bool:
    """Whether a gradient in this column would reach anything, as that of a fixed one does not."""
    weights = torch.zeros_like(designs)
    weights[..., column].uniform_(1, 2, generator=torch.Generator(designs.device))
    leaves = [node.variable for node in _ancestors(designs) if hasattr(node, "variable")]
    slopes = torch.autograd.grad(
        designs, leaves or [designs], weights, retain_graph=True, materialize_grads=True
    )
    return any(slope.any() for slope in slopes)


def _ancestors(values: Tensor) -> Iterator[Any]:
    open_nodes, seen = [values.grad_fn], set()
    while open_nodes:
        node = open_nodes.pop()
        if node is not None and node not in seen and not node.name().startswith(_FLAT_OPERATIONS):
            yield node
            seen.add(node)
            open_nodes += [parent for parent, _ in node.next_functions]


def _outcome_of(simulator: Simulator, prior: Prior, outcome: int) -> Outcomes:
    theta = prior.sample(_NUM_THETAS, _SEED)
    return lambda design: simulator(theta, design, _SEED)[..., outcome, None]
