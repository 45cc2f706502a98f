"""Reading a Pyro model: which sites are theta, which is observed, and how it broadcasts."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from botorch_bed.arrays import ArrayLike, as_design
from botorch_bed.errors import InputError, SimulatorError
from botorch_bed.seeding import seeded
from botorch_bed.simulators.base import in_best_precision

Sites = dict[str, Any]
_MAX_GUESSED_COLUMNS = 8


class _Finished(Exception):
    """Leaves the model once the sites that are wanted have been reached."""


class _Recorder(Messenger):
    """Fixes the given sites' values, and keeps every sample site."""

    def __init__(self, values: dict[str, Tensor], dtype: torch.dtype, until: Sequence[str]) -> None:
        super().__init__()
        self.values, self.dtype, self.until = values, dtype, set(until)
        self.sites: Sites = {}

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.values:
            # The enclosing plates have already expanded the site's distribution.
            value = self.values[msg["name"]].reshape(msg["fn"].shape())
            whole = msg["fn"].has_enumerate_support
            msg["value"] = value.to(msg["fn"].sample().dtype if whole else self.dtype)

    def _pyro_post_sample(self, msg: Any) -> None:
        if site_is_subsample(msg):
            return
        if msg["value"].is_floating_point():
            msg["value"] = msg["value"].to(self.dtype)
        self.sites[msg["name"]] = msg
        if self.until and self.until <= self.sites.keys():
            raise _Finished


@contextmanager
def _particles(count: int, dim: int | None) -> Iterator[None]:
    with nullcontext() if dim is None else pyro.plate("_particles", count, dim=dim):
        yield


def run_model(
    model: Callable[[Tensor], Any],
    design: Tensor,
    values: dict[str, Tensor] | None = None,
    *,
    count: int = 1,
    dim: int | None = None,
    until: Sequence[str] = (),
) -> Sites:
    """The sample sites of one run, under a plate of `count` particles at `dim` if one is given."""

    def run(dtype: torch.dtype) -> Sites:
        recorder = _Recorder(values or {}, dtype, until)
        # The block hides these sites from any Pyro handler that the caller is under.
        with suppress(_Finished), poutine.block(), recorder, _particles(count, dim):
            model(design.to(dtype, copy=True))
        return recorder.sites

    return in_best_precision(run)


class PyroProgram:
    """A Pyro model `model(design)`, with its sites sorted by a few runs at an example design."""

    def __init__(
        self,
        model: Callable[[Tensor], Any],
        observations: str | Sequence[str],
        parameters: Sequence[str] | None,
        example_design: ArrayLike | None,
    ) -> None:
        self.model = model
        self.observations = [observations] if isinstance(observations, str) else list(observations)
        with seeded(0):
            self.example = (
                _guess_design(model) if example_design is None else as_design(example_design)
            )
            self.sites = _run_or_explain(model, self.example)
            self._check_names("observation", self.observations, list(self.sites))
            self.latent = [
                name
                for name, site in self.sites.items()
                if not site["is_observed"] and name not in self.observations
            ]
            if isinstance(parameters, str):
                parameters = [parameters]
            self.parameters = self._fixed_size_sites() if parameters is None else list(parameters)
            self._check_names("parameter", self.parameters, self.latent)
            self._check_roles()
            self.sizes = [self.sites[name]["value"].numel() for name in self.parameters]
            if example_design is None:
                self._check_guess()
            self.dim = self._find_particle_dim()

    def run(
        self,
        theta: Tensor,
        design: Tensor,
        until: Sequence[str] = (),
        outcomes: dict[str, Tensor] | None = None,
    ) -> Sites:
        """Run at `n x p` theta under the particle plate, or at one theta of shape `p` without."""
        values = dict(zip(self.parameters, theta.clone().split(self.sizes, -1), strict=True))
        values |= outcomes or {}
        dim = self.dim if theta.ndim == 2 else None
        if design.ndim == 3:
            design = self._align(design)
        return run_model(self.model, design, values, count=len(theta), dim=dim, until=until)

    def _align(self, design: Tensor) -> Tensor:
        """`n x q x d` as it comes: its rows then line up with a particle plate at -1 or -2."""
        return design.reshape(len(design), *[1] * max(0, -(self.dim or -1) - 2), *design.shape[1:])

    @staticmethod
    def _check_names(role: str, wanted: Sequence[str], found: list[str]) -> None:
        for name in wanted:
            if name not in found:
                close = difflib.get_close_matches(name, found, 1)
                guess = f" Did you mean {close[0]!r}?" if close else ""
                raise InputError(
                    f"The Pyro model has no {role} site {name!r}. Choose from {found}.{guess}"
                )

    def _check_roles(self) -> None:
        if not self.parameters:
            raise InputError(
                "The Pyro model has no latent site of fixed size to serve as theta. "
                "Sample the parameters with pyro.sample, and name them in parameters=."
            )
        for name, site in self.sites.items():
            if site["is_observed"] and not is_point_mass(site):
                raise InputError(
                    f"The site {name!r} is observed or is a factor, which simulation would ignore. "
                    "Leave obs= out, and give data to condition_on_observations."
                )

    def _fixed_size_sites(self) -> list[str]:
        longer = _run_or_explain(self.model, torch.cat([self.example, self.example[-1:]]))
        # A model that loops over measurements adds sites rather than growing them.
        stems = {name.rstrip("0123456789") for name in longer.keys() - self.sites.keys()}
        return [
            name
            for name in self.latent
            if longer[name]["value"].shape == self.sites[name]["value"].shape
            and name.rstrip("0123456789") not in stems
        ]

    def _check_guess(self) -> None:
        try:
            wider = run_model(self.model, torch.cat([self.example, self.example[:, :1]], 1))
        except Exception:
            return
        if [
            wider[name]["value"].numel() for name in self.parameters if name in wider
        ] != self.sizes:
            raise InputError(
                "The number of parameters of this Pyro model depends on the number of design "
                "variables. Pass example_design=, any valid q x d design."
            )

    def _find_particle_dim(self) -> int | None:
        """A plate dimension under which every site gains just the particles, if there is one."""
        depth = max(len(site["fn"].batch_shape) for site in self.sites.values())
        count = 1 + max(*self.example.shape, *(s["value"].numel() for s in self.sites.values()))
        for dim in (-depth - 1, -depth - 2):
            with suppress(Exception):
                sites = run_model(self.model, self.example, count=count, dim=dim)
                if all(
                    sites[name]["value"].shape[:1] == (count,)
                    and sites[name]["value"].numel() == count * self.sites[name]["value"].numel()
                    for name in self.latent + self.observations
                ):
                    return dim
        return None


def is_point_mass(site: Any) -> bool:
    """Whether a site is `pyro.deterministic` or a `Delta`, which have no usable density."""
    distribution = site["fn"]
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return isinstance(distribution, pyro.distributions.Delta)


def _run_or_explain(model: Callable[[Tensor], Any], design: Tensor) -> Sites:
    try:
        return run_model(model, design)
    except Exception as error:
        raise SimulatorError(
            f"The Pyro model raised {error!r} for the design {design.tolist()}. It must run as "
            "model(design) for any q x d design. If it needs a particular one, pass "
            "example_design= and parameters=."
        ) from error


def _guess_design(model: Callable[[Tensor], Any]) -> Tensor:
    rows = torch.linspace(0.2, 0.8, 5, dtype=torch.float64)[:, None]
    for columns in range(1, _MAX_GUESSED_COLUMNS + 1):
        with suppress(Exception):
            run_model(model, rows.repeat(1, columns))
            return rows.repeat(1, columns)
    return rows
