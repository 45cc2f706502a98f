"""The distribution of a simulator's outcomes, as a BoTorch posterior with its own sampler."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, NoReturn

import torch
from botorch.acquisition.objective import PosteriorTransform, ScalarizedPosteriorTransform
from botorch.posteriors import Posterior
from botorch.sampling.base import MCSampler
from botorch.sampling.get_sampler import GetSampler
from torch import Tensor

from botorch_bed.core.errors import InputError, SimulatorError
from botorch_bed.core.seeding import split_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.models.priors import Prior
from botorch_bed.models.simulators import Simulator
from botorch_bed.models.slopes import is_optimized, record_of, responds_to_design

# As many as a stock acquisition takes, so that both see the same draws.
_NUM_MOMENT_DRAWS = 512
_DEFAULT_SEED = 0
# What BoTorch's algorithms for a GP or an ensemble read from a posterior.
_FOREIGN_ATTRIBUTES = ("distribution", "mvn", "covariance_matrix", "mixture_weights", "values")


class NotGaussianError(InputError, AttributeError):
    """An algorithm needs a GP. It is an `AttributeError` too, so that `hasattr` still answers."""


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

    @property
    def base_sample_shape(self) -> torch.Size:
        return torch.Size([*self.batch_shape, 1])

    @property
    def batch_range(self) -> tuple[int, int]:
        return 0, -1

    def __getattr__(self, name: str) -> NoReturn:
        if name in _FOREIGN_ATTRIBUTES:
            raise NotGaussianError(
                f"This needs the posterior's {name}, but a simulator's posterior has only draws: "
                "it is no Gaussian process or ensemble. Use a Monte Carlo acquisition, such as "
                "qLogExpectedImprovement, with its default sampler."
            )
        return object.__getattribute__(self, name)  # type: ignore[misc]

    def quantile(self, value: Tensor) -> Tensor:
        """Each outcome's quantiles, among the draws that give its mean."""
        return self._moment_draws.quantile(value.to(self.designs), 0)

    def density(self, value: Tensor) -> NoReturn:
        raise InputError("A simulator's posterior has draws, but no density. Use rsample.")

    def rsample_from_base_samples(self, sample_shape: torch.Size, base_samples: Tensor) -> Tensor:
        """For normal and Sobol samplers. A simulator draws its own noise, so these only seed it."""
        shared = base_samples.reshape(sample_shape.numel(), -1)[:, 0]
        return self.draw(
            sample_shape, zlib.crc32(shared.to("cpu", torch.float32).numpy().tobytes())
        )

    def rsample(self, sample_shape: torch.Size | None = None) -> Tensor:
        """Fresh draws. Like those of any BoTorch posterior, they follow `torch.manual_seed`."""
        shape = torch.Size([1] if sample_shape is None else sample_shape)
        return self.draw(shape, int(torch.randint(2**62, ())))

    @one_thread()
    def draw(self, sample_shape: torch.Size, seed: int) -> Tensor:
        """`sample_shape x batch x q x m` outcomes, which depend only on the model and the seed."""
        theta = self.prior.sample(sample_shape.numel(), split_seed(seed, "theta"))
        length = 1 if self.by_row else self.designs.shape[-2]
        runs = self.designs.to("cpu", torch.float64).reshape(-1, length, self.designs.shape[-1])
        # A call for each design, since noise changes with the shape of a call and the place in it.
        y = torch.stack([self._run(theta, design, split_seed(seed, "noise")) for design in runs], 1)
        if y.requires_grad and runs.requires_grad:
            y.register_hook(partial(self._check_slopes, runs[0].detach()))
        y = y.reshape(*sample_shape, *self.designs.shape[:-1], -1)
        return self.transform(y.to(self.designs))

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> torch.Size:
        return torch.Size([*sample_shape, *self.mean.shape])

    @cached_property
    def _moment_draws(self) -> Tensor:
        return self.draw(torch.Size([_NUM_MOMENT_DRAWS]), _DEFAULT_SEED)

    def _check_slopes(self, design: Tensor, gradient: Tensor | None) -> None:
        """Runs once a gradient is asked for, which shows the outcomes that the objective uses."""
        record = record_of(self.simulator, design.shape[1])
        used = [] if gradient is None else gradient.flatten(0, -2).any(0).nonzero()[:, 0].tolist()
        for outcome, column in product(used, range(design.shape[1])):
            if (
                not record.is_trusted(outcome, column)
                and is_optimized(self.designs, column)
                and record.misleads(self.simulator, self.prior, design, outcome, column)
            ):
                raise _no_gradient(f"column {column} of the design: it")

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
        raise _no_gradient("the design: it is a black box, or it")


def _no_gradient(subject: str) -> InputError:
    return InputError(
        f"The simulator gives no true gradient with respect to {subject} rounds, detaches or "
        "samples without rsample. L-BFGS-B would stay at its start. Use Guided ES: "
        "optimize_acqf(..., gen_candidates=botorch_bed.optim.gen_candidates_guided_es)."
    )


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

    record_of(simulator, designs.shape[-1]).include(designs)
    return Predictive(simulator, prior, designs, independent and not observation_noise, transform)


def _check_designs(designs: Tensor) -> None:
    if not isinstance(designs, Tensor) or not designs.is_floating_point():
        kind = getattr(designs, "dtype", type(designs).__name__)
        raise InputError(f"Expected X to be a floating-point torch tensor, but got {kind}.")
    if designs.ndim < 2 or not designs.numel():
        raise InputError(f"Expected X of shape batch x q x d, but got {tuple(designs.shape)}.")
    if not designs.isfinite().all():
        raise InputError("X holds NaN or inf. Give it finite values.")
