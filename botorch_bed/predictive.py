"""The distribution of a simulator's outcomes, as a BoTorch posterior with its own sampler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import torch
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.posteriors import Posterior
from botorch.sampling.base import MCSampler
from botorch.sampling.get_sampler import GetSampler
from torch import Tensor

from botorch_bed.errors import InputError, SimulatorError
from botorch_bed.priors import Prior
from botorch_bed.seeding import split_seed
from botorch_bed.simulators import Simulator

# As many as a stock acquisition takes, so that both see the same draws.
_NUM_MOMENT_DRAWS = 512
_DEFAULT_SEED = 0
# Torch differentiates these without complaint, and always gets zero.
_FLAT_OPERATIONS = tuple(
    f"{name}Backward"
    for name in ("Round", "Floor", "Ceil", "Trunc", "Sign", "Sgn", "Normal", "Poisson", "Bernoulli")
)


@dataclass(frozen=True, eq=False)
class Predictive(Posterior):
    """Outcomes at `batch x q x d` designs, simulated when they are asked for.

    Every design meets the same thetas and the same noise. With `by_row`, so does every row.
    """

    simulator: Simulator
    prior: Prior
    designs: Tensor
    by_row: bool
    transform: Callable[[Tensor], Tensor]

    @property
    def device(self) -> torch.device:
        return self.designs.device

    @property
    def dtype(self) -> torch.dtype:
        return self.designs.dtype

    @property
    def batch_shape(self) -> torch.Size:
        return self.designs.shape[:-2]

    @property
    def mean(self) -> Tensor:
        return self._moment_draws.mean(0)

    @property
    def variance(self) -> Tensor:
        return self._moment_draws.var(0)

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        """Fresh draws. Like those of any BoTorch posterior, they follow `torch.manual_seed`."""
        shape = torch.Size([1] if sample_shape is None else sample_shape)
        return self.draw(shape, int(torch.randint(2**62, ())))

    def draw(self, sample_shape: torch.Size, seed: int) -> Tensor:
        """`sample_shape x batch x q x m` outcomes, which depend only on the model and the seed."""
        theta = self.prior.sample(sample_shape.numel(), split_seed(seed, "theta"))
        length = 1 if self.by_row else self.designs.shape[-2]
        runs = self.designs.to("cpu", torch.float64).reshape(-1, length, self.designs.shape[-1])
        # A call for each design, since noise changes with the shape of a call and the place in it.
        y = torch.stack([self._run(theta, design, split_seed(seed, "noise")) for design in runs], 1)
        y = y.reshape(*sample_shape, *self.designs.shape[:-1], -1)
        return self.transform(y.to(self.designs))

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> torch.Size:
        return torch.Size([*sample_shape, *self.mean.shape])

    @cached_property
    def _moment_draws(self) -> Tensor:
        return self.draw(torch.Size([_NUM_MOMENT_DRAWS]), _DEFAULT_SEED)

    def _run(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        y = self.simulator(theta, design, seed)
        if y.isnan().any():
            raise SimulatorError(
                f"The simulator failed for some theta at the design {design.tolist()}, and a "
                "failure has no value to optimize. Return the value that it should count as."
            )
        if torch.is_grad_enabled() and design.requires_grad and not responds_to_design(y, design):
            return _NoGradient.apply(y.detach(), design)
        return y


class _NoGradient(torch.autograd.Function):
    """Passes outcomes on, and objects only if their gradient is really asked for."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, design: Tensor) -> Tensor:
        return y.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise InputError(
            "The simulator gives no gradient with respect to the design: it is a black box, or it "
            "rounds, detaches or samples without rsample. L-BFGS-B would stay at its start. Use "
            "Guided ES: optimize_acqf(..., "
            "gen_candidates=botorch_bed.optim.gen_candidates_guided_es)."
        )


def responds_to_design(y: Tensor, design: Tensor) -> bool:
    """Whether the autograd graph has a path from y to the design that is not flat everywhere."""
    open_nodes, seen = [y.grad_fn], set()
    while open_nodes:
        node = open_nodes.pop()
        if node is None or node in seen or node.name().startswith(_FLAT_OPERATIONS):
            continue
        if node is design.grad_fn:
            return True
        seen.add(node)
        open_nodes += [parent for parent, _ in node.next_functions]
    return False


class PredictiveSampler(MCSampler):
    """The same `sample_shape` thetas and noise at every call, which makes an acquisition smooth."""

    def __init__(self, sample_shape: torch.Size, seed: int | None = None) -> None:
        super().__init__(sample_shape, _DEFAULT_SEED if seed is None else seed)

    def forward(self, posterior: Predictive) -> Tensor:
        return posterior.draw(self.sample_shape, self.seed)

    def _update_base_samples(self, posterior: Predictive, base_sampler: MCSampler) -> None:
        self.seed = base_sampler.seed


@GetSampler.register(Predictive)
def _get_sampler(
    posterior: Predictive, sample_shape: torch.Size, *, seed: int | None = None
) -> PredictiveSampler:
    return PredictiveSampler(sample_shape, seed)


def predict(
    simulator: Simulator,
    prior: Prior,
    designs: Tensor,
    *,
    independent: bool,
    output_indices: Sequence[int] | None,
    observation_noise: bool | Tensor,
    posterior_transform: PosteriorTransform | None,
) -> Predictive:
    """Check the arguments of BoTorch's `posterior`, and honour them."""
    _check_designs(designs)
    if isinstance(observation_noise, Tensor):
        raise InputError(
            "Expected observation_noise to be True or False, but got a tensor. The simulator "
            "draws its own noise, so set the level there."
        )
    if not isinstance(posterior_transform, ScalarizedPosteriorTransform | None):
        raise InputError(
            f"Expected a ScalarizedPosteriorTransform, but got {type(posterior_transform).__name__}"
            ". Give any other function of the outcomes to the acquisition as its objective=."
        )

    def transform(y: Tensor) -> Tensor:
        if output_indices is not None:
            if not output_indices or not all(0 <= index < y.shape[-1] for index in output_indices):
                raise InputError(
                    f"Expected output_indices from 0 to {y.shape[-1] - 1}, not {output_indices}."
                )
            y = y[..., list(output_indices)]
        if posterior_transform is None:
            return y
        if len(posterior_transform.weights) != y.shape[-1]:
            raise InputError(
                f"Expected the transform to have a weight for each of {y.shape[-1]} outcomes, but "
                f"it has {len(posterior_transform.weights)}."
            )
        return posterior_transform.offset + y @ posterior_transform.weights.to(y)[:, None]

    return Predictive(simulator, prior, designs, independent and not observation_noise, transform)


def _check_designs(designs: Tensor) -> None:
    if not isinstance(designs, Tensor) or not designs.is_floating_point():
        kind = getattr(designs, "dtype", type(designs).__name__)
        raise InputError(f"Expected X to be a floating-point torch tensor, but got {kind}.")
    if designs.ndim < 2 or not designs.numel():
        raise InputError(f"Expected X of shape batch x q x d, but got {tuple(designs.shape)}.")
    if not designs.isfinite().all():
        raise InputError("X holds NaN or inf. Give it finite values.")
