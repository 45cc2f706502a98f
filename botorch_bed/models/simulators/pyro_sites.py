"""Reading a Pyro model: which sites are theta, which are observed, and how it broadcasts."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count as count_from
from typing import Any

import pyro
import torch
from torch import Tensor

from botorch_bed.core.arrays import ArrayLike, as_design
from botorch_bed.core.errors import BedError, InputError, SimulatorError
from botorch_bed.core.seeding import seeded
from botorch_bed.models.priors.base import check_size
from botorch_bed.models.simulators.pyro_flow import Flow
from botorch_bed.models.simulators.pyro_runs import (
    Constants,
    Setter,
    Sites,
    masks_of,
    run_model,
    unmasked,
)

_MAX_GUESSED_COLUMNS = 8


class PyroProgram:
    """A Pyro model `model(design)`, with its sites sorted by a few runs at an example design.

    `row_axes` has the dimension, counted from the right, along which a site follows the design's
    rows. A parameter has one if it is drawn inside plates over the design, as models for
    `pyro.contrib.oed` do; it is then given the same value at every row.
    """

    def __init__(
        self,
        model: Callable[[Tensor], Any],
        observations: str | Sequence[str],
        parameters: Sequence[str] | None,
        example_design: ArrayLike | None,
    ) -> None:
        self.model, self.constants = model, Constants()
        self.observations = [observations] if isinstance(observations, str) else list(observations)
        self.dim: int | None = None
        with seeded(0), torch.no_grad():
            guessed = example_design is None
            self.example = self._guess_design() if guessed else as_design(example_design)
            self.sites = self._run_or_explain(self.example)
            self._check_names("observation", self.observations, list(self.sites))
            self.latent = [
                name
                for name, site in self.sites.items()
                if not site["is_observed"] and name not in self.observations
            ]
            longer = self._run_longer(needed=parameters is None)
            if parameters is None:
                parameters = self._fixed_size_sites(longer)
            self.parameters = [parameters] if isinstance(parameters, str) else list(parameters)
            self._check_parameters()
            self.row_axes = {name: self._row_axis(name, longer) for name in self.observations}
            self.plates_itself = self._follows_designs()
            if guessed or self.plates_itself:
                self.row_axes |= self._growing_parameters(longer)
            is_tied = any(name in self.row_axes for name in self.parameters)
            self.prior_design = self.example[:1] if is_tied else self.example
            self.prior_sites = self._run_or_explain(self.prior_design) if is_tied else self.sites
            self.sizes = [self.prior_sites[name]["value"].numel() for name in self.parameters]
            check_size(sum(self.sizes))
            if guessed:
                self._check_guess()
            self.dim = self._find_particle_dim()
            self.flow = self._follow()
            self._check_masks()

    @property
    def vectorized(self) -> bool:
        return self.dim is not None or self.plates_itself

    def trace(self, design: Tensor, count: int | None = None, **options: Any) -> Sites:
        """One run, or `count` at once. The options are those of `run_model`."""
        plate = None
        if count is not None and self.plates_itself and (design.ndim == 3 or self.dim is None):
            design = design.expand(count, -1, -1)
        elif count is not None and self.dim is not None:
            plate = count, self.dim
            if design.ndim == 3:
                # Its rows then line up with a particle plate further left than -2.
                design = design.unflatten(0, (count, *[1] * max(0, -self.dim - 2)))
        return run_model(self.model, self.constants, design, plate=plate, **options)

    def run(
        self,
        theta: Tensor,
        design: Tensor,
        until: Sequence[str] = (),
        outcomes: Mapping[str, Tensor] | None = None,
        changed: Setter | None = None,
    ) -> Sites:
        """Run at `n x p` theta, or at one of shape `p`. Outcomes are `n x q x m` for each site."""
        values = zip(self.parameters, theta.clone().split(self.sizes, -1), strict=True)
        fixed: dict[str, Setter] = {name: partial(self._as_parameter, v) for name, v in values}
        fixed |= {name: partial(self.as_value, y) for name, y in (outcomes or {}).items()}
        count = len(theta) if theta.ndim == 2 else None
        return self.trace(design, count, fixed=fixed, until=until, changed=changed)

    def as_rows(self, name: str, value: Tensor, count: int, q: int) -> Tensor:
        """The value of an observation site, for `count` particles, as `count x q x m`."""
        axis = self.row_axes[name]
        if q == 1 and not value.numel() % count:
            return value.reshape(count, 1, -1)
        if value.ndim < -axis or value.shape[axis] != q or value.numel() % (count * q):
            raise SimulatorError(
                f"Expected the site {name!r} to have a value for each of the design's {q} rows "
                f"along its dimension {axis}, but got shape {tuple(value.shape)}."
            )
        after = value.shape[value.ndim + axis + 1 :].numel()
        return value.reshape(count, -1, q, after).transpose(1, 2).reshape(count, q, -1)

    def as_value(self, y: Tensor, site: Any, shape: Sequence[int] | None = None) -> Tensor:
        """The inverse of `as_rows`: `n x q x m` outcomes in the site's shape, or in `shape`."""
        shape = torch.Size(site["fn"].shape() if shape is None else shape)
        if y.shape[1] > 1:
            after = shape[len(shape) + self.row_axes[site["name"]] + 1 :].numel()
            y = y.unflatten(2, (-1, after)).transpose(1, 2)
        return y.reshape(shape)

    def _as_parameter(self, values: Tensor, site: Any) -> Tensor:
        # The enclosing plates have already expanded the site's distribution.
        shape, name = site["fn"].shape(), site["name"]
        own = list(shape)
        if name in self.row_axes:
            own[self.row_axes[name]] = 1
        if torch.Size(own).numel() != values.numel():
            raise InputError(
                f"The parameter {name!r} has shape {tuple(shape)} at this design, which is not the "
                "size that it had when the model was wrapped. Keep designs to the shape of "
                "example_design, or leave it out of parameters= if each row has its own."
            )
        return values.reshape(own).expand(shape)

    @staticmethod
    def _check_names(role: str, wanted: Sequence[str], found: list[str]) -> None:
        for name in wanted:
            if name not in found:
                close = difflib.get_close_matches(name, found, 1)
                guess = f" Did you mean {close[0]!r}?" if close else ""
                if any(re.fullmatch(rf"{re.escape(name)}\W?_?\d+\W?", site) for site in found):
                    guess = " Sample all the rows at one site, in a plate, rather than in a loop."
                raise InputError(
                    f"The Pyro model has no {role} site {name!r}. Choose from {found}.{guess}"
                )

    def _check_parameters(self) -> None:
        self._check_names("parameter", self.parameters, self.latent)
        if not self.parameters:
            raise InputError(
                "The Pyro model has no latent site of fixed size to serve as theta. Sample the "
                "parameters with pyro.sample. If they are inside a plate over the design, name "
                f"them in parameters=, out of {self.latent}."
            )

    def _check_masks(self) -> None:
        for name in self.parameters:
            if (counts := unmasked(self.sites[name])) is not None and not counts.all():
                raise InputError(
                    f"The parameter {name!r} is under a mask, which takes its prior out of Pyro's "
                    "density and leaves nothing to draw it from. Sample it outside the mask."
                )

    def _follow(self) -> Flow:
        """Validation is off, since it looks at values in a way that changes nothing."""
        with pyro.validation_enabled(False), Flow() as flow:
            sites = self.trace(self.prior_design, changed=flow.mark)
        for name in self.observations:
            for mask, _ in masks_of(sites[name]):
                if sources := flow.sources(mask):
                    raise random_mask(name, f"on {sorted(sources)}")
        return flow

    def _run_longer(self, *, needed: bool) -> Sites | None:
        """The sites with one more row, if the model takes that."""
        try:
            return self._run_or_explain(torch.cat([self.example, self.example[-1:]]))
        except SimulatorError:
            if needed:
                raise
            return None

    def _fixed_size_sites(self, longer: Sites | None) -> list[str]:
        assert longer is not None
        # A model that loops over measurements adds sites rather than growing them.
        stems = {name.rstrip("0123456789") for name in longer.keys() - self.sites.keys()}
        if unsteady := [name for name in self.latent if name not in longer]:
            raise unsteady_sites(unsteady)
        return [
            name
            for name in self.latent
            if longer[name]["value"].shape == self.sites[name]["value"].shape
            and name.rstrip("0123456789") not in stems
        ]

    def _grown_axes(self, name: str, longer: Sites | None) -> list[int]:
        if longer is None or name not in longer:
            return []
        before, after = (sites[name]["value"].shape for sites in (self.sites, longer))
        axes, q = range(-min(len(before), len(after)), 0), len(self.example)
        return [axis for axis in axes if (before[axis], after[axis]) == (q, q + 1)]

    def _row_axis(self, name: str, longer: Sites | None) -> int:
        """The one that grows with the design. Sizes decide only if no other design will run."""
        shape, q = self.sites[name]["value"].shape, len(self.example)
        axes = self._grown_axes(name, longer) or [a for a in range(-len(shape), 0) if shape[a] == q]
        if len(axes) == 1 or q == 1:
            return axes[-1] if axes else -1
        raise InputError(
            f"Expected the site {name!r} to have one dimension that follows the design's rows, but "
            f"for {q} rows it has shape {tuple(shape)}. Give it a value, or several, for each row."
        )

    def _growing_parameters(self, longer: Sites | None) -> dict[str, int]:
        grown = {name: self._grown_axes(name, longer) for name in self.parameters}
        return {name: axes[0] for name, axes in grown.items() if len(axes) == 1}

    def _check_guess(self) -> None:
        try:
            wider = self.trace(torch.cat([self.prior_design, self.prior_design[:, :1]], 1))
        except Exception:
            return
        if any(
            name in wider and wider[name]["value"].numel() != size
            for name, size in zip(self.parameters, self.sizes, strict=True)
        ):
            raise InputError(
                "The number of parameters of this Pyro model depends on the number of design "
                "variables. Pass example_design=, any valid q x d design."
            )

    def _follows_designs(self) -> bool:
        """Whether a batch of designs gives each its own theta, with no plate of ours."""
        count = self._unusual_count()
        return self._gains_particles(count, self.example.expand(count, -1, -1), None)

    def _find_particle_dim(self) -> int | None:
        """A plate dimension under which every site gains just the particles, if there is one."""
        depth = max(len(site["fn"].batch_shape) for site in self.sites.values())
        count, dims = self._unusual_count(), (-depth - 1, -depth - 2)
        return next(
            (d for d in dims if self._gains_particles(count, self.example, (count, d))), None
        )

    def _gains_particles(self, count: int, design: Tensor, plate: tuple[int, int] | None) -> bool:
        with suppress(Exception):
            sites = run_model(self.model, self.constants, design, plate=plate)
            return all(
                sites[name]["value"].shape[:1] == (count,)
                and sites[name]["value"].numel() == count * self.sites[name]["value"].numel()
                for name in self.latent + self.observations
            )
        return False

    def _unusual_count(self) -> int:
        """A size that no dimension has, so that it cannot broadcast by luck."""
        taken = {*self.example.shape, *(n for s in self.sites.values() for n in s["value"].shape)}
        return next(n for n in count_from(7) if n not in taken)

    def _run_or_explain(self, design: Tensor) -> Sites:
        try:
            return self.trace(design)
        except BedError:
            raise
        except Exception as error:
            raise SimulatorError(
                f"The Pyro model raised {error!r} for the design {design.tolist()}. It must run as "
                "model(design) for any q x d design. If it needs a particular one, pass "
                "example_design= and parameters=."
            ) from error

    def _guess_design(self) -> Tensor:
        rows = torch.linspace(0.2, 0.8, 5, dtype=torch.float64)[:, None]
        for columns in range(1, _MAX_GUESSED_COLUMNS + 1):
            with suppress(SimulatorError):
                self._run_or_explain(rows.repeat(1, columns))
                return rows.repeat(1, columns)
        return rows


def unsteady_sites(names: Sequence[str]) -> InputError:
    return InputError(
        f"The Pyro model samples {list(names)} in some runs and not in others. Sample every "
        "parameter in every run, even where it is not used, or leave it out of parameters=."
    )


def random_mask(name: str, cause: str) -> InputError:
    return InputError(
        f"The mask on the site {name!r} depends {cause}, so Pyro's density is not that of any "
        "experiment. Let it depend on the design alone. If a measurement can be lost, return NaN "
        'for it and pass on_failure="missing".'
    )
