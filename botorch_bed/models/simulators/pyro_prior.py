"""The prior of a Pyro model: the joint distribution of its parameter sites."""

from contextlib import suppress
from typing import Any

import pyro
import torch
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.seeding import seeded
from botorch_bed.models.priors import NamedPrior, Prior
from botorch_bed.models.priors.densities import is_supported, log_density
from botorch_bed.models.priors.from_torch import TorchBlock
from botorch_bed.models.priors.supports import Drawn
from botorch_bed.models.simulators.pyro_runs import Setter, Sites, is_point_mass
from botorch_bed.models.simulators.pyro_sites import PyroProgram, unsteady_sites

_NUM_COMPARED = 32


def pyro_prior(program: PyroProgram) -> Prior:
    """The sites' own distributions if none is computed from another, which spares runs."""
    names, flow = program.parameters, program.flow
    apart = NamedPrior({name: program.prior_sites[name]["fn"] for name in names})
    traced = TracedPrior(program, apart)
    parents, suspects = (
        frozenset().union(*(found.get(name, ()) for name in names))
        for found in (flow.parents, flow.suspects)
    )
    if not parents <= set(names) or not traced.is_steady():
        raise InputError(
            f"The distribution of the parameters {names} depends on the design, or on a site that "
            "is not among them. List that site in parameters= too, and choose what to learn about "
            "with targets=."
        )
    return traced if parents or suspects else apart


class TracedPrior(Prior):
    """Parameter sites that depend on each other. The model is run only as far as the last.

    `apart` has each site's distribution in one run, which says what kind of values it takes.
    """

    def __init__(self, program: PyroProgram, apart: NamedPrior) -> None:
        self.is_declared = not apart.columns_of(Drawn).any()
        super().__init__(apart.names, apart.supports if self.is_declared else None)
        self.program, self.apart = program, apart
        self.has_density = self.normalized = apart.has_density

    def sample(self, count: int, seed: int) -> Tensor:
        return self._draw(count, seed, 0.0)[0]

    def cover(self, count: int, seed: int, share: float | None = None) -> tuple[Tensor, Tensor]:
        return self._draw(count, seed, self.share_each(share))

    def states(self, theta: Tensor) -> Tensor:
        return self.apart.states(theta)

    def log_mass(self, theta: Tensor) -> Tensor:
        if not self.is_declared:
            return super().log_mass(theta)
        with seeded(0):
            return self._site_log_prob(theta, self.program.prior_design)

    def is_steady(self) -> bool:
        """Whether the density stays the same as the design and the other sites change."""
        program, theta = self.program, self.covering.sample(_NUM_COMPARED, seed=0)
        suspects = (program.flow.suspects.get(name, ()) for name in program.parameters)
        outside = frozenset().union(*suspects) - set(program.parameters)
        others = {
            name: TorchBlock(name, site["fn"])
            for name, site in program.prior_sites.items()
            if name in outside and site["value"].numel() == 1
        }
        with seeded(1):
            try:
                first = self._site_log_prob(theta, program.prior_design)
            except NotImplementedError:
                return True
            again = self._site_log_prob(theta, program.prior_design, _Coverer(others, 0.5, 1))
            steady = torch.allclose(first, again)
            with suppress(Exception):  # a model may refuse any design but the example
                moved = self._site_log_prob(theta, program.prior_design * 0.9)
                steady = steady and torch.allclose(first, moved)
        return steady

    @torch.no_grad()
    def _draw(self, count: int, seed: int, share: float) -> tuple[Tensor, Tensor]:
        program, names = self.program, self.program.parameters
        blocks = dict(zip(names, self.apart.blocks, strict=True)) if share else {}
        rows, log_weights = [], []
        with seeded(seed):
            for size in [count] if program.vectorized else [None] * count:  # type: ignore[list-item]
                coverer = _Coverer(blocks, share, size or 1)
                sites = program.trace(program.prior_design, size, until=names, changed=coverer)
                values = [site["value"].reshape(size or 1, -1) for site in self._own(sites)]
                rows.append(torch.cat([value.double() for value in values], 1))
                log_weights.append(coverer.log_weights)
        return torch.cat(rows), torch.cat(log_weights)

    def _site_log_prob(self, theta: Tensor, design: Tensor, other: Setter | None = None) -> Tensor:
        program, totals = self.program, []
        for rows in [theta] if program.vectorized else theta:
            scorer = _Scorer(program.parameters, rows.numel() // self.dim, other)
            with pyro.validation_enabled(False):
                self._own(program.run(rows, design, program.parameters, changed=scorer))
            totals.append(scorer.total)
        return torch.cat(totals).nan_to_num(-torch.inf, torch.inf, -torch.inf)

    def _own(self, sites: Sites) -> list[Any]:
        if missing := [name for name in self.program.parameters if name not in sites]:
            raise unsteady_sites(missing)
        return [sites[name] for name in self.program.parameters]


class _Coverer:
    """Changes each site's draws so that no state is rare, before its children see them."""

    def __init__(self, blocks: dict[str, Any], share: float, count: int) -> None:
        self.blocks, self.share, self.count = blocks, share, count
        self.by_site: dict[str, Tensor] = {}

    def __call__(self, site: Any) -> Tensor:
        block = self.blocks.get(site["name"])
        if block is None or not block.num_stated:
            return site["value"]
        with pyro.validation_enabled(False):
            value, log_weights = block.cover_under(site["fn"], site["value"], self.share)
        self.by_site[site["name"]] = log_weights.reshape(self.count, -1).sum(1)
        return value

    @property
    def log_weights(self) -> Tensor:
        return sum(self.by_site.values(), torch.zeros(self.count, dtype=torch.float64))


class _Scorer:
    """Adds up the parameters' densities. The model never goes on with an impossible value."""

    def __init__(self, names: list[str], count: int, other: Setter | None) -> None:
        self.names, self.count, self.other = names, count, other
        self.by_site: dict[str, Tensor] = {}

    def __call__(self, site: Any) -> Tensor:
        distribution, value = site["fn"], site["value"]
        if site["name"] not in self.names:
            return value if self.other is None or is_point_mass(site) else self.other(site)
        inside = is_supported(distribution, value, as_drawn=True).expand(distribution.batch_shape)
        if not inside.all():
            flags = inside.reshape(inside.shape + (1,) * len(distribution.event_shape))
            value = torch.where(flags, value, distribution.sample().to(value.dtype))
        terms = log_density(distribution, value, as_drawn=True).masked_fill(~inside, -torch.inf)
        self.by_site[site["name"]] = terms.reshape(self.count, -1).sum(1)
        return value

    @property
    def total(self) -> Tensor:
        return sum(self.by_site.values(), torch.zeros(self.count, dtype=torch.float64))
