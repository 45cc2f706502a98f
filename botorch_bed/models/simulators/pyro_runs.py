"""Running a Pyro model once, with some sites fixed, and keeping its sample sites."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from botorch_bed.core.errors import InputError
from botorch_bed.core.precision import in_best_precision
from botorch_bed.models.priors.densities import parts, unwrapped

Sites = dict[str, Any]
# Gives a site's value, before it is drawn or after.
Setter = Callable[[Any], Tensor]


class _Finished(Exception):
    """Leaves the model once the sites that are wanted have been reached."""


class Constants:
    """The values of `pyro.param`s: the store's, or else the first initial ones.

    The store is only read, so that nothing made in our precision stays in it. A worker process
    has an empty store, so the values travel with the model.
    """

    def __init__(self) -> None:
        self.values: dict[str, Tensor] = {}

    def get(self, name: str, initial: Any = None) -> Tensor:
        if name in pyro.get_param_store():
            self.values[name] = pyro.get_param_store()[name].detach()
        elif name not in self.values:
            if initial is None:
                raise KeyError(f"pyro.param({name!r}) has no value")
            self.values[name] = (initial() if callable(initial) else initial).detach()
        return self.values[name]

    def current(self) -> dict[str, Tensor]:
        return {name: self.get(name) for name in self.values}

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.current()}


class _Recorder(Messenger):
    def __init__(
        self,
        constants: Constants,
        fixed: Mapping[str, Setter],
        changed: Setter | None,
        dtype: torch.dtype,
        until: Sequence[str],
    ) -> None:
        super().__init__()
        self.constants, self.fixed, self.changed = constants, fixed, changed
        self.dtype, self.until = dtype, set(until)
        self.sites: Sites = {}

    def _pyro_param(self, msg: Any) -> None:
        if msg["value"] is None:
            value = self.constants.get(*msg["args"][:2])
            msg["value"] = value.to(self.dtype) if value.is_floating_point() else value

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.fixed:
            is_index = unwrapped(msg["fn"]).has_enumerate_support
            dtype = msg["fn"].sample().dtype if is_index else self.dtype
            msg["value"] = self.fixed[msg["name"]](msg).to(dtype)

    def _pyro_post_sample(self, msg: Any) -> None:
        # `poutine.do` still draws the site that it replaces, though nothing sees that draw.
        if site_is_subsample(msg) or "_intervener_id" in msg:
            return
        _check_site(msg)
        if msg["value"].is_floating_point():
            msg["value"] = msg["value"].to(self.dtype)
        if self.changed is not None:
            msg["value"] = self.changed(msg).to(msg["value"].dtype)
        self.sites[msg["name"]] = msg
        if self.until and self.until <= self.sites.keys():
            raise _Finished


def run_model(
    model: Callable[[Tensor], Any],
    constants: Constants,
    design: Tensor,
    *,
    fixed: Mapping[str, Setter] | None = None,
    changed: Setter | None = None,
    plate: tuple[int, int] | None = None,
    until: Sequence[str] = (),
) -> Sites:
    """The sample sites of one run, under a `plate` of particles, as (size, dim), if one is given.

    `fixed` sites are not drawn, and `changed` may replace any value once it has been.
    """

    def run(dtype: torch.dtype) -> Sites:
        recorder = _Recorder(constants, fixed or {}, changed, dtype, until)
        # The block hides these sites from any Pyro handler that the caller is under.
        store = pyro.get_param_store()
        with (
            suppress(_Finished),
            store.scope(store.get_state()),  # a PyroModule writes to it past every handler
            poutine.block(),
            recorder,
            nullcontext() if plate is None else pyro.plate("_particles", plate[0], dim=plate[1]),
        ):
            model(design.to(dtype, copy=True))
        return recorder.sites

    return in_best_precision(run)


def is_point_mass(site: Any) -> bool:
    """Whether a site is `pyro.deterministic` or a `Delta`, which have no usable density."""
    distribution = site["fn"]
    while hasattr(distribution, "base_dist"):
        distribution = distribution.base_dist
    return isinstance(distribution, pyro.distributions.Delta)


def masks_of(site: Any) -> list[tuple[Tensor, int]]:
    """Every mask on a site, with the number of dimensions of the value to its right."""
    found = [(site["mask"], len(site["fn"].event_shape))]
    # `pyro.deterministic` masks its own Delta, and means nothing by it.
    for part in () if is_point_mass(site) else parts(site["fn"]):
        if isinstance(part, pyro.distributions.MaskedDistribution):
            found.append((part._mask, len(part.event_shape)))
    return [(torch.as_tensor(mask), num_dims) for mask, num_dims in found if mask is not None]


def unmasked(site: Any) -> Tensor | None:
    """Which entries of a site's value count, or `None` if it has no mask."""
    masks = [mask.reshape(mask.shape + (1,) * num_dims) for mask, num_dims in masks_of(site)]
    if not masks:
        return None
    return torch.stack(torch.broadcast_tensors(site["value"], *masks)[1:]).all(0)


def _check_site(site: Any) -> None:
    """In every run, since what a model does can change with theta and the design."""
    if is_point_mass(site):
        return
    if site["is_observed"]:
        raise InputError(
            f"The site {site['name']!r} is observed or is a factor, which simulation would ignore. "
            "Leave obs= out, and give data to condition_on_observations. To hold a parameter at a "
            "value, use poutine.do."
        )
    if (torch.as_tensor(site["scale"]) != 1).any():
        raise InputError(
            f"The site {site['name']!r} is under poutine.scale or a subsampled plate. A scaled "
            "density is not the distribution of anything, so it cannot be simulated. Remove the "
            "scale, and change the noise or repeat the row instead."
        )
