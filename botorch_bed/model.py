"""The BoTorch model around a simulator."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from torch import Tensor
from torch.distributions import Distribution

from botorch_bed.core.arrays import ArrayLike, as_design, as_float64
from botorch_bed.core.errors import InputError
from botorch_bed.core.limits import MAX_OUTCOMES, check_count
from botorch_bed.core.seeding import resolve_seed
from botorch_bed.core.threads import one_thread
from botorch_bed.critics.base import Critic, Surrogate
from botorch_bed.critics.table import Table, TableSimulator
from botorch_bed.inference import Observation, Posterior, condition
from botorch_bed.inference.studies import StudyConditioner
from botorch_bed.models.priors import Prior, Targets, as_prior
from botorch_bed.models.priors.targets import TargetSpec
from botorch_bed.models.simulators import (
    FunctionLikelihood,
    FunctionSimulator,
    Likelihood,
    Runner,
    Simulator,
)
from botorch_bed.models.simulators.agreement import check_likelihood
from botorch_bed.models.simulators.base import OnFailure
from botorch_bed.models.simulators.checks import check_simulator
from botorch_bed.models.simulators.limits import Limited, Limits
from botorch_bed.models.simulators.noise import Noise
from botorch_bed.models.simulators.pyro_likelihood import pyro_likelihood
from botorch_bed.models.simulators.pyro_model import PyroSimulator
from botorch_bed.models.simulators.pyro_prior import pyro_prior
from botorch_bed.models.simulators.pyro_sites import PyroProgram
from botorch_bed.models.simulators.rearranged import AsItIs, SeparateRuns, SomeOutcomes
from botorch_bed.models.simulators.sbml import TIME, SbmlSolver
from botorch_bed.models.simulators.solver import SolverLikelihood
from botorch_bed.predictive import NotGaussianError, Predictive, predict
from botorch_bed.space import Design, DesignSpace


class SimulatorModel(Model):
    """A simulator and a belief about its parameters. It is never changed once made.

    Args:
        simulator: A torch function of `n x p` theta and a `q x d` design, which returns `n x q`
            outcomes, or `n x q x m`. See also `from_numpy` and `from_pyro`.
        prior: A dict of named torch, Pyro or frozen SciPy distributions, in the order of theta's
            columns; one joint distribution; or an `n x p` array of draws.
        parameter_names: Names for the columns of a joint distribution or of draws.
        log_likelihood: `fn(y, theta, design)`, if there is one.
        independent: A promise that, given theta, each measurement depends only on its own row.
        targets: The parameters to learn about, or a function of theta, or a dict of functions.
        vectorized: False if the simulator takes one theta, of shape `p`, at a time.
        batched_design: True if it also takes `n x q x d`, a design for each theta.
        on_failure: "raise" stops at a NaN or an exception; "missing" makes it an outcome.
        num_outcomes: Outcomes a measurement. If it is left out, the first run shows it.
        noise: For a solver with no noise, `fn(mean, theta)`: the outcomes' torch distribution.
        rows_per_simulation: How many design rows one run gives for the price of one.
        detection_limits: The least and the most that the instrument reads, or `None` for either.
    """

    def __init__(
        self,
        simulator: Callable[..., Any] | Simulator,
        prior: Any,
        *,
        parameter_names: Sequence[str] | None = None,
        log_likelihood: Callable[..., Any] | Likelihood | None = None,
        independent: bool = False,
        targets: TargetSpec | None = None,
        vectorized: bool = True,
        batched_design: bool = False,
        on_failure: OnFailure = "raise",
        num_outcomes: int | None = None,
        noise: Callable[[Tensor, Tensor], Distribution] | None = None,
        rows_per_simulation: int | None = None,
        detection_limits: tuple[Any, Any] | None = None,
    ) -> None:
        super().__init__()
        self.prior: Prior = as_prior(prior, parameter_names)
        if not isinstance(simulator, Simulator):
            simulator = FunctionSimulator(
                simulator,
                numpy=False,
                device=self.prior.device,
                vectorized=vectorized,
                batched_design=batched_design,
                on_failure=on_failure,
            )
        if num_outcomes is not None:
            count = check_count("num_outcomes", num_outcomes, MAX_OUTCOMES)
            simulator = simulator.replace(num_outcomes=count)
        if rows_per_simulation is not None:
            count = check_count("rows_per_simulation", rows_per_simulation)
            simulator = simulator.replace(rows_per_simulation=count)
        if noise is not None:
            if log_likelihood is not None:
                raise InputError("noise= gives the model its likelihood. Leave out log_likelihood.")
            simulator = simulator.replace(noise=Noise(noise))
            log_likelihood = SolverLikelihood(simulator)
        if detection_limits is not None:
            # A density says nothing of how much lies beyond a limit.
            simulator, log_likelihood = Limited(simulator, Limits.checked(detection_limits)), None
        self.simulator = simulator
        numpy = simulator.numpy
        if log_likelihood is not None and not isinstance(log_likelihood, Likelihood):
            log_likelihood = FunctionLikelihood(
                log_likelihood,
                numpy=numpy,
                device=self.prior.device,
                vectorized=simulator.vectorized,
                batched_design=simulator.batched_design,
            )
        # A likelihood says nothing of failures, so it is not that of a model in which they count.
        self.likelihood = log_likelihood if simulator.on_failure == "raise" else None
        self.independent = independent
        # In a tuple, so that torch does not take it for a submodule that copies would share.
        self.learned: tuple[Surrogate, ...] = ()
        self.targets = None if targets is None else Targets(targets, self.prior, numpy=numpy)

    @classmethod
    def from_numpy(
        cls,
        simulator: Callable[..., Any],
        prior: Any,
        *,
        vectorized: bool = True,
        batched_design: bool = False,
        on_failure: OnFailure = "raise",
        **options: Any,
    ) -> Self:
        """Wrap `simulator(theta, design)` or `simulator(theta, design, rng)` on NumPy arrays."""
        wrapped = FunctionSimulator(
            simulator,
            numpy=True,
            vectorized=vectorized,
            batched_design=batched_design,
            on_failure=on_failure,
        )
        return cls(wrapped, prior, **options)

    @classmethod
    def from_pyro(
        cls,
        model: Callable[[Tensor], Any],
        observations: str | Sequence[str] = "y",
        parameters: Sequence[str] | None = None,
        *,
        example_design: ArrayLike | None = None,
        vectorized: bool = True,
        batched_design: bool = False,
        on_failure: OnFailure = "raise",
        **options: Any,
    ) -> Self:
        """Wrap a Pyro model `model(design)`.

        `parameters` names the sites that make up theta, and other latent sites are noise. By
        default it is those that do not grow with q. The model is run a few times here to find
        them, at `example_design` if it does not accept values between 0 and 1.
        """
        program = PyroProgram(model, observations, parameters, example_design)
        prior = pyro_prior(program)
        simulator = PyroSimulator(
            program, vectorized=vectorized, batched_design=batched_design, on_failure=on_failure
        )
        likelihood = pyro_likelihood(program, prior, batched_design) if vectorized else None
        return cls(simulator, prior, **{"log_likelihood": likelihood, **options})

    @classmethod
    @one_thread()
    def from_table(
        cls,
        theta: ArrayLike,
        rows: ArrayLike,
        y: ArrayLike,
        prior: Any = None,
        *,
        parameter_names: Sequence[str] | None = None,
        noise: Callable[[Tensor, Tensor], Distribution] | None = None,
        independent: bool = False,
        **options: Any,
    ) -> Self:
        """From simulations run elsewhere: `n x p` theta, `G x d` rows, `n x G (x m)` outcomes.

        An emulator fitted to them stands in for the simulator, at those rows only. The prior is by
        default a density fitted to theta. The columns of a DataFrame are taken by name.
        """
        table, belief = Table.checked(theta, rows, y, prior, parameter_names)
        simulator = TableSimulator(table, belief, noise and Noise(noise), independent)
        return cls(
            simulator, belief, independent=independent or simulator.emulator.by_row, **options
        )

    @classmethod
    def from_sbml(
        cls,
        path: str | Path,
        prior: Any,
        *,
        outcomes: str | Sequence[str],
        design: str | Sequence[str] = (TIME,),
        noise: Callable[[Tensor, Tensor], Distribution],
        times: ArrayLike | None = None,
        parameter_names: Sequence[str] | None = None,
        **options: Any,
    ) -> Self:
        """Wrap an SBML file, whose ids name the prior, the outcomes and the design's columns.

        A row is read at its "time". Without that column, it has all `outcomes` at each of `times`.
        """
        belief = as_prior(prior, parameter_names)
        solver = SbmlSolver(path, belief.names, outcomes, design, times)
        usual: dict[str, Any] = {"independent": True, "rows_per_simulation": solver.rows_a_run}
        return cls.from_numpy(solver, belief, vectorized=False, noise=noise, **(usual | options))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.prior.names

    @property
    def emulator(self) -> Surrogate | None:
        """The learned likelihood that earlier rounds left for later ones, if any."""
        return self.learned[0] if self.learned else None

    @property
    def free_likelihood(self) -> Likelihood | None:
        """The likelihood, unless each of its values costs a run of the simulator."""
        return None if self.likelihood is None or self.likelihood.simulates else self.likelihood

    @property
    def num_outputs(self) -> int:
        """Outcomes a measurement. Unless that was declared or seen, one trial run finds it."""
        return self.simulator.count_outcomes(self.prior.reference_draws[:2])

    @property
    def batch_shape(self) -> torch.Size:
        return torch.Size()

    def narrowed(self, space: DesignSpace) -> DesignSpace:
        """The part of a space that the simulator takes, or an error if it expects another order."""
        if isinstance(solver := self.simulator.function, SbmlSolver):
            solver.check_order(space.names)
        return space.among(self.simulator.rows)

    def runs_of(self, design: Tensor | Design) -> Design:
        """How rows fall into runs, which are independent given theta.

        Bare rows are all one run. With `independent=True` every row is a run of its own.
        """
        design = design if isinstance(design, Design) else Design.one_run(design)
        return Design.row_by_row(design.rows) if self.independent else design

    def over(self, design: Design) -> Self:
        """The model that takes this design's bare rows, and simulates each of its runs apart."""
        if self.runs_of(design).num_runs == self.runs_of(design.rows).num_runs:
            return self
        simulator = SeparateRuns(self.simulator, design.groups())
        return self.replace(simulator=simulator, likelihood=None, learned=())

    def remembering(self, critic: Critic | None) -> Self:
        """The same model, which keeps this critic for later rounds if it is a surrogate."""
        return self.replace(learned=(critic,)) if isinstance(critic, Surrogate) else self

    def surrogate_for(self, space: DesignSpace, q: int) -> Surrogate | None:
        """The surrogate that it keeps, if that holds for any q rows of this space."""
        kept = self.emulator
        if kept and kept.covers_space(space) and kept.covers_runs(q, promised=self.independent):
            return kept
        return None

    def sample_parameters(self, num_samples: int, *, seed: int | None = None) -> Tensor:
        """`num_samples x p` draws from the current belief."""
        return self.prior.sample(check_count("num_samples", num_samples), resolve_seed(seed))

    def simulate(self, theta: ArrayLike, design: ArrayLike, *, seed: int | None = None) -> Tensor:
        """`n x q x m` outcomes for `n x p` theta, or `q x m` for one theta."""
        rows = as_float64(theta, "theta")
        if rows.ndim > 2 or torch.atleast_1d(rows).shape[-1] != self.prior.dim:
            raise InputError(
                f"Expected theta of shape n x {self.prior.dim}, with columns "
                f"{list(self.parameter_names)}, but got shape {tuple(rows.shape)}."
            )
        with torch.no_grad():
            y = self.simulator(torch.atleast_2d(rows), as_design(design), resolve_seed(seed))
        return y if rows.ndim == 2 else y[0]

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: PosteriorTransform | None = None,
    ) -> Predictive:
        """The distribution of outcomes at `batch x q x d` designs, under the current belief.

        Outcomes always include the simulator's noise. With `independent=True` all rows share that
        noise, so a draw is one curve through them; `observation_noise=True` gives each its own.
        """
        return predict(
            self.simulator,
            self.prior,
            X,
            independent=self.independent,
            output_indices=output_indices,
            observation_noise=observation_noise,
            posterior_transform=posterior_transform,
        )

    @one_thread()
    def condition_on_observations(
        self,
        X: ArrayLike,
        Y: ArrayLike,
        *,
        run: ArrayLike | None = None,
        skipped: ArrayLike | None = None,
        noise: None = None,
        seed: int | None = None,
        max_simulations: int | None = None,
        n_jobs: int = 1,
    ) -> Self:
        """A new model, whose belief takes in the `q x m` outcomes Y of the `q x d` design X.

        Without `independent=True` the rows are one run of the simulator, and the next call is a
        fresh run at the same theta. If they are several runs, such as subjects, `run` labels each
        row's. `skipped` flags rows, or single outcomes, that were part of a run but were not
        measured. Y may hold censored values as text: "<0.05", or with `detection_limits`, "<LOQ".
        """
        if noise is not None:
            raise InputError(
                "condition_on_observations takes no noise=, because the model has its own. If the "
                "noise differs between measurements, make its level a column of the design."
            )
        observation = self.check_observation(X, Y, skipped, run=run)
        runner = Runner(
            self.simulator, len(observation.design), max_simulations=max_simulations, n_jobs=n_jobs
        )
        posterior, learned = self.infer(runner, observation, None, resolve_seed(seed))
        return self.replace(prior=posterior).remembering(learned)

    def __getattr__(self, name: str) -> Any:
        if name in ("train_inputs", "train_targets"):
            raise NotGaussianError(
                f"Only a Gaussian process has {name}. Use a Monte Carlo acquisition, such as "
                "qLogExpectedImprovement."
            )
        return super().__getattr__(name)

    def fantasize(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "A SimulatorModel cannot fantasize: that needs a batch of posteriors, one for each "
            "imagined outcome, which only a GP gives cheaply. Allow for planned measurements with "
            "X_pending=, or simulate one outcome and call condition_on_observations."
        )

    def subset_output(self, idcs: Sequence[int]) -> Self:
        """The model of just these outcomes, with the same belief. It has no likelihood."""
        count = self.num_outputs
        if not len(idcs) or not all(0 <= index < count for index in idcs):
            raise InputError(f"Expected indices of outcomes from 0 to {count - 1}, not {idcs}.")
        if list(idcs) == list(range(count)):
            return self
        simulator = SomeOutcomes(self.simulator, idcs)
        return self.replace(simulator=simulator, likelihood=None, learned=())

    def check(self, runner: Runner, design: Tensor, seed: int) -> None:
        """Pilot simulations, which refuse a faulty simulator or a likelihood unlike it."""
        check_simulator(runner, self.prior, design, seed)
        check_likelihood(
            runner, self.prior, self.free_likelihood, design, seed, independent=self.independent
        )

    def check_observation(
        self,
        design: ArrayLike,
        y: ArrayLike,
        skipped: ArrayLike | None,
        dim: int | None = None,
        run: ArrayLike | None = None,
    ) -> Observation:
        """A user's design and outcomes as tensors, or an error that says what is wrong."""
        if dim is None and isinstance(self.prior, Posterior) and self.prior.evidence:
            dim = self.prior.evidence[0].design.rows.shape[1]
        runs = self.runs_of(Design.labelled(as_design(design, dim), run))
        return Observation.checked(self.simulator, runs, y, skipped)

    def infer(
        self,
        runner: Runner,
        observation: Observation,
        critic: Critic | None,
        seed: int,
        *,
        defer_check: bool = False,
    ) -> tuple[Posterior, Critic | None]:
        """The posterior, starting from a critic trained for this design if there is one."""
        study = StudyConditioner(
            runner, self.free_likelihood, self.independent, self.emulator, seed
        )
        if study.is_needed_for(observation):
            posterior, learned = study(self.prior, observation)
            return posterior.with_targets(self.targets), learned
        posterior, learned = condition(
            runner,
            self.prior,
            observation,
            likelihood=self.free_likelihood,
            independent=self.independent,
            emulator=self.emulator,
            critic=critic,
            defer_check=defer_check,
            seed=seed,
        )
        return posterior.with_targets(self.targets), learned

    def as_black_box(self) -> Self:
        """The same model with its likelihood and its gradients hidden."""
        simulator = self.simulator if self.simulator.noise is None else AsItIs(self.simulator)
        return self.replace(simulator=simulator.replace(differentiable=False), likelihood=None)

    def replace(self, **attributes: Any) -> Self:
        """A copy with some attributes changed, such as `independent=False`."""
        if unknown := attributes.keys() - vars(self).keys():
            raise InputError(f"A model has no attribute {sorted(unknown)} to replace.")
        clone = copy.copy(self)
        clone.__dict__.update(attributes)
        spec = clone.targets.spec if isinstance(clone.targets, Targets) else clone.targets
        numpy = clone.simulator.numpy
        clone.targets = None if spec is None else Targets(spec, clone.prior, numpy=numpy)
        return clone


@DrawMatheronPaths.register(SimulatorModel)
def _refuse_paths(model: SimulatorModel, **options: Any) -> NoReturn:
    raise InputError(
        "Pathwise sampling needs a Gaussian process. For Thompson sampling, use "
        "botorch.generation.MaxPosteriorSampling(model)."
    )
