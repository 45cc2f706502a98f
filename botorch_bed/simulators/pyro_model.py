"""The prior and the simulator of a Pyro model."""

import warnings
from contextlib import suppress

import pyro
import torch
from torch import Tensor

from botorch_bed.errors import BedWarning, InputError, SimulatorError
from botorch_bed.priors import NamedPrior, Prior
from botorch_bed.priors.base import column_names
from botorch_bed.priors.distributions import fills_its_space
from botorch_bed.seeding import seeded
from botorch_bed.simulators.base import OnFailure, Simulator
from botorch_bed.simulators.pyro_likelihood import log_density
from botorch_bed.simulators.pyro_sites import PyroProgram, Sites, run_model


class PyroSimulator(Simulator):
    """Runs the model with its parameter sites fixed, and reads the observation sites."""

    differentiable = True

    def __init__(
        self, program: PyroProgram, *, vectorized: bool, batched_design: bool, on_failure: OnFailure
    ) -> None:
        if vectorized and program.dim is None:
            warnings.warn(
                "This Pyro model does not broadcast under a plate, so it is run for one theta at "
                "a time, which is slow. Index as theta[..., 0] and declare dimensions with "
                "pyro.plate or to_event, or pass vectorized=False to accept this.",
                BedWarning,
                stacklevel=3,
            )
        super().__init__(
            program.model,
            vectorized=vectorized and program.dim is not None,
            batched_design=batched_design,
            on_failure=on_failure,
        )
        self.program = program

    def evaluate(self, theta: Tensor, design: Tensor, seed: int) -> Tensor:
        sites = self.program.run(theta, design)
        shape = (*theta.shape[:-1], design.shape[-2])
        blocks = []
        for name in self.program.observations:
            value = sites[name]["value"]
            if value.numel() % torch.Size(shape).numel() or shape[-1] not in (1, *value.shape):
                raise SimulatorError(
                    f"Expected the site {name!r} to have shape {shape}, with a value for each row "
                    f"of the design, but got shape {tuple(value.shape)}."
                )
            blocks.append(value.reshape(*shape, -1).double())
        return torch.cat(blocks, -1)


def pyro_prior(program: PyroProgram) -> Prior:
    """The sites' own distributions if they are independent, which spares running the model."""
    traced = TracedPrior(program)
    theta = traced.sample(8, seed=0)
    apart = NamedPrior({name: program.sites[name]["fn"] for name in program.parameters})
    with seeded(1):
        joint, again = traced.site_log_prob(theta), traced.site_log_prob(theta)
        with suppress(Exception):  # a model may refuse any design but the example
            again = traced.site_log_prob(theta, program.example * 0.9)
    if not torch.allclose(joint, again):
        raise InputError(
            f"The distribution of the parameters {program.parameters} depends on the design, or on "
            "a site that is not among them. List that site in parameters= too, and choose what "
            "to learn about with targets=."
        )
    if apart.has_density and torch.allclose(apart.log_prob(theta), joint, atol=1e-5):
        return apart
    return traced


class TracedPrior(Prior):
    """Parameter sites that depend on each other. The model is run only as far as the last."""

    def __init__(self, program: PyroProgram) -> None:
        pairs = zip(program.parameters, program.sizes, strict=True)
        super().__init__([column for name, size in pairs for column in column_names(name, size)])
        self.program = program
        distributions = [program.sites[name]["fn"] for name in program.parameters]
        self.has_density = self.normalized = all(map(fills_its_space, distributions))

    def sample(self, count: int, seed: int) -> Tensor:
        program = self.program
        sizes = [count] if program.dim else [1] * count
        with seeded(seed), torch.no_grad():
            runs = [
                run_model(
                    program.model,
                    program.example,
                    count=n,
                    dim=program.dim,
                    until=program.parameters,
                )
                for n in sizes
            ]
        columns = [
            torch.cat([run[name]["value"].reshape(sizes[0], -1).double() for run in runs])
            for name in program.parameters
        ]
        return torch.cat(columns, 1)

    def log_prob(self, theta: Tensor) -> Tensor:
        if not self.has_density:
            return super().log_prob(theta)
        with seeded(0):
            return self.site_log_prob(theta.reshape(-1, self.dim)).reshape(theta.shape[:-1])

    def site_log_prob(self, theta: Tensor, design: Tensor | None = None) -> Tensor:
        program = self.program
        design = program.example if design is None else design
        with pyro.validation_enabled(False):
            terms = [
                self._sum(program.run(rows, design, program.parameters), rows.numel() // self.dim)
                for rows in ([theta] if program.dim else theta)
            ]
        return torch.cat(terms).nan_to_num(-torch.inf, torch.inf, -torch.inf)

    def _sum(self, sites: Sites, count: int) -> Tensor:
        own = [sites[name] for name in self.program.parameters]
        terms = [log_density(site["fn"], site["value"]) for site in own]
        return torch.stack([term.reshape(count, -1).sum(1) for term in terms]).sum(0)
