"""The likelihood of a Pyro model, where its observation sites' density is one."""

import math
from collections.abc import Sequence
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.distributions import Independent, Normal

from botorch_bed.core.errors import SimulatorError
from botorch_bed.core.seeding import seeded
from botorch_bed.models.priors import Prior
from botorch_bed.models.priors.densities import log_density
from botorch_bed.models.simulators.likelihood import CHUNK_VALUES, Likelihood
from botorch_bed.models.simulators.pyro_runs import is_point_mass, masks_of, unmasked
from botorch_bed.models.simulators.pyro_sites import PyroProgram

# Beyond this sum of squared standard scores, expanding the square would lose digits that matter.
_LARGEST_EXPANDED = 1e10


class PyroLikelihood(Likelihood):
    """The joint density of the observation sites, each given the values of those before it."""

    differentiable = True

    def __init__(self, program: PyroProgram, batched_design: bool) -> None:
        self.program, self.batched_design = program, batched_design
        sites = [program.sites[name] for name in program.observations]
        self.widths = [site["value"].numel() // len(program.example) for site in sites]
        self.is_normal = len(sites) == 1 and _as_normal(sites[0]) is not None

    def work(self, q: int, *, shared: bool) -> float:
        return 0.3 + q / 300 if shared and self.is_normal else super().work(q, shared=shared)

    def thetas_at_once(self, theta: Tensor, y: Tensor, design: Tensor) -> int:
        return super().thetas_at_once(theta, y[:1] if self._shares(theta, design) else y, design)

    def evaluate(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        n, k = len(y), theta.shape[1]
        if self._shares(theta, design):
            return self._all_pairs(theta[0], y, design)
        if design.ndim == 3 and not self.batched_design:
            rows = zip(theta.expand(n, -1, -1).split(1), y.split(1), design, strict=True)
            return torch.cat([self.evaluate(*row) for row in rows])
        design = design.repeat_interleave(k, 0) if design.ndim == 3 else design
        values = y.repeat_interleave(k, 0).split(self.widths, 2)
        with pyro.validation_enabled(False):
            sites = self._run(theta.expand(n, -1, -1).flatten(0, 1), values, design)
            terms = [
                _site_terms(site, self.program.as_value(value, site)).reshape(n, k, -1).sum(2)
                for site, value in zip(sites, values, strict=True)
            ]
        return torch.stack(terms).sum(0)

    def _shares(self, theta: Tensor, design: Tensor) -> bool:
        """Whether one run of the model serves every outcome. A second site may read the first."""
        return len(theta) == 1 and design.ndim == 2 and len(self.widths) == 1

    def _all_pairs(self, theta: Tensor, y: Tensor, design: Tensor) -> Tensor:
        with pyro.validation_enabled(False):
            (site,) = self._run(theta, [y[:1].detach().expand(len(theta), -1, -1)], design)
            shape = site["fn"].shape()
            y = self.program.as_value(y, site, (len(y), 1, *shape[1:]))
            normal = _as_normal(site)
            if normal is not None and (values := _normal_pairs(normal, y.flatten(1))) is not None:
                return values
            blocks = [
                _site_terms(site, part).reshape(len(part), len(theta), -1).sum(2)
                for part in y.split(max(1, CHUNK_VALUES // shape.numel()))
            ]
        return torch.cat(blocks)

    def _run(self, theta: Tensor, values: Sequence[Tensor], design: Tensor) -> list[Any]:
        program, names = self.program, self.program.observations
        sites = program.run(theta, design, names, dict(zip(names, values, strict=True)))
        if extra := [n for n in _random_sites(sites) if n not in (*program.parameters, *names)]:
            raise SimulatorError(
                f"At this design the Pyro model also samples {extra}, so the density of {names} is "
                "not its likelihood. Pass log_likelihood=None to from_pyro."
            )
        return [sites[name] for name in names]


def pyro_likelihood(program: PyroProgram, prior: Prior, batched_design: bool) -> Likelihood | None:
    """The observation sites' density, unless it would be wrong to call that the likelihood."""
    sites = [program.sites[name] for name in program.observations]
    noise = set(_random_sites(program.sites)) - {*program.parameters, *program.observations}
    q = len(program.example)
    if not program.vectorized or noise or any(site["value"].numel() % q for site in sites):
        return None
    if any(is_point_mass(site) or _is_wholly_masked(site) for site in sites):
        return None
    likelihood = PyroLikelihood(program, batched_design)
    theta = prior.sample(16, seed=0)[None]
    y = torch.cat([program.as_rows(s["name"], s["value"].double(), 1, q) for s in sites], 2)
    try:
        with seeded(0):
            first, second = (likelihood.evaluate(theta, y, program.example) for _ in range(2))
    except NotImplementedError:
        return None
    # Noise drawn outside Pyro's sites makes the density itself random.
    return likelihood if torch.equal(first, second) else None


def _site_terms(site: Any, y: Tensor) -> Tensor:
    value, distribution = y.to(site["value"].dtype), site["fn"]
    if (counts := unmasked(site)) is not None:
        # What stands for a masked outcome need not be a possible one.
        value = torch.where(counts, value, distribution.sample().detach().to(value.dtype))
        y = torch.where(counts, y, value)
    terms = log_density(distribution, value)
    if site["mask"] is not None:
        terms = torch.where(torch.as_tensor(site["mask"]), terms, 0.0)
    if value.is_floating_point():
        return terms
    # Conversion to an index must not turn 1.5 into a possible outcome.
    exact = (value == y).reshape(*y.shape[: terms.ndim], -1).all(-1)
    return terms.masked_fill(~exact, -torch.inf)


def _random_sites(sites: dict[str, Any]) -> list[str]:
    return [name for name, site in sites.items() if not is_point_mass(site)]


def _is_wholly_masked(site: Any) -> bool:
    return (counts := unmasked(site)) is not None and not counts.any()


def _as_normal(site: Any) -> Normal | None:
    distribution = site["fn"]
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    is_normal = type(distribution) in (Normal, pyro.distributions.Normal)
    return distribution if is_normal and not masks_of(site) else None


def _normal_pairs(normal: Normal, y: Tensor) -> Tensor | None:
    """`n x k` log densities as one matrix product, or `None` if that would be inexact."""
    centre = y.detach().mean(0)
    loc, scale = (v.reshape(-1, y.shape[1]).double() for v in (normal.loc, normal.scale))
    y, loc, precision = y - centre, loc - centre, scale.square().reciprocal()
    squares = (loc.square() * precision).sum(1)
    if not squares.max() + y.square().amax(0) @ precision.amax(0) < _LARGEST_EXPANDED:
        return None
    constant = -squares / 2 - scale.log().sum(1) - y.shape[1] * math.log(math.tau) / 2
    weights = torch.cat([loc * precision, precision / -2], 1)
    return torch.addmm(constant, torch.cat([y, y.square()], 1), weights.T)
