"""Saved results: result.json, and the safetensors file that it names."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import InputError
from botorch_bed.core.estimate import Estimate
from botorch_bed.core.files import read_bytes, read_with_part, saving_in, write_together
from botorch_bed.core.seeding import seeded
from botorch_bed.critics import Critic
from botorch_bed.critics.kinds import class_of, kind_of
from botorch_bed.critics.regression import Regression
from botorch_bed.estimators.precision import Precision
from botorch_bed.methods import Checkpoint
from botorch_bed.methods.improvement import Improvement
from botorch_bed.model import SimulatorModel
from botorch_bed.models.simulators import Job
from botorch_bed.models.simulators.pilot import Pilot
from botorch_bed.models.simulators.witness import Sample, Witness
from botorch_bed.space import DesignSpace
from botorch_bed.space.study import Study

if TYPE_CHECKING:
    from botorch_bed.methods.result import DesignResult

ENVELOPE = Envelope(3, "Restore it from a copy, or run the design again.")
RECORD = "result.json"
_PLAIN_FIELDS = ("num_simulations", "method", "seed", "interrupted", "timed_out", "note", "cost")
_SINCE_VERSION_3 = ("study", "cost", "improvement", "precision")
_MOST_SAVED_VALUES = 2_000_000
_NUM_LANDMARKS = 32


def write_result(folder: Path, result: "DesignResult") -> None:
    files = result_files(folder, result)
    with saving_in(folder):
        write_together(files, old_weights(folder))


def old_weights(folder: Path) -> list[Path]:
    return list(folder.glob(f"result-{'[0-9a-f]' * 12}.safetensors"))


def result_files(folder: Path, result: "DesignResult") -> dict[Path, bytes]:
    """Weights get a new name and the JSON comes last, so even a kill spares the old save."""
    critic, witness = result.critic, result.witness
    history = result.history[
        :: -1 - len(result.history) * result.design.numel() // _MOST_SAVED_VALUES
    ][::-1]
    record = {name: getattr(result, name) for name in _PLAIN_FIELDS} | {
        "design": result.design.tolist(),
        "eig": asdict(result.eig),
        "pilot": asdict(result.pilot),
        "study": result.study and result.study.to_dict(),
        "improvement": result.improvement and asdict(result.improvement),
        "precision": result.spreads and asdict(result.spreads),
        "space": result.space.to_dict(),
        "model": _describe(result.model) | {"landmarks": _landmarks(result.model)},
        "critic": None if critic is None else _describe_critic(critic),
        "history": [
            [point.num_simulations, point.seconds, asdict(point.estimate)] for point in history
        ],
        "witness": witness
        and {"fingerprint": witness.fingerprint, "seeds": [s.job.seed for s in witness.samples]},
    }
    state = {} if critic is None else critic.state_dict()
    tensors = {f"critic.{key}": value for key, value in state.items()}
    tensors |= {f"history.{index}": point.design for index, point in enumerate(history)}
    for index, (job, sums) in enumerate(witness.samples if witness else ()):
        tensors |= {
            f"theta.{index}": job.theta,
            f"design.{index}": job.design,
            f"sums.{index}": sums,
        }
    weights = save({key: value.detach().clone().contiguous() for key, value in tensors.items()})
    record["weights"] = _digest(weights)
    return {
        _weights_path(folder, record): weights,
        folder / RECORD: ENVELOPE.encode({"checksum": _checksum(record), "result": record}),
    }


def read_record(folder: Path) -> dict[str, Any]:
    """The contents of result.json, checked. It needs no model."""
    return _parse(folder, read_bytes(_record_path(folder)))


def read_result(folder: Path, model: SimulatorModel, *, design_only: bool) -> dict[str, Any]:
    """The fields of a `DesignResult`; with `design_only`, for any model and without a critic."""
    try:
        content, weights = read_with_part(
            _record_path(folder), lambda content: _weights_path(folder, _parse(folder, content))
        )
    except FileNotFoundError as error:
        raise ENVELOPE.damaged(error.filename, "it is missing") from error
    record = _parse(folder, content)
    if _digest(weights) != record["weights"]:
        raise ENVELOPE.damaged(_weights_path(folder, record), "it does not match its checksum")
    tensors, space, critic = load(weights), DesignSpace.from_dict(record["space"]), None
    if not design_only:
        _check_prior(record["model"], model, folder)
        critic = record["critic"] and _rebuild_critic(record["critic"], tensors, model, folder)
    gain = record["improvement"]
    return {name: record[name] for name in _PLAIN_FIELDS} | {
        "design": torch.tensor(record["design"], dtype=space.dtype),
        "eig": Estimate(**record["eig"]),
        "pilot": Pilot(**record["pilot"]),
        "study": record["study"] and Study.from_dict(record["study"], space.dim),
        "improvement": gain and Improvement(Estimate(**gain["nats"]), gain["share_saved"]),
        "spreads": record["precision"] and Precision(**record["precision"]),
        "model": model,
        "space": space,
        "critic": critic,
        "history": [
            Checkpoint(count, seconds, Estimate(**estimate), tensors[f"history.{index}"])
            for index, (count, seconds, estimate) in enumerate(record["history"])
        ],
        "witness": record["witness"] and _rebuild_witness(record["witness"], tensors),
    }


def another_model(folder: Path, difference: str) -> InputError:
    return InputError(
        f"The result in {folder} came from another model: {difference}. Pass the model that it was "
        "designed with. To keep just its design for this model, pass reestimate=True, or "
        "--reestimate on the command line."
    )


def _record_path(folder: Path) -> Path:
    if not (folder / RECORD).is_file():
        raise InputError(f"There is no saved result in {folder}: it has no {RECORD}.")
    return folder / RECORD


def _parse(folder: Path, content: bytes) -> dict[str, Any]:
    with ENVELOPE.opened(content, folder / RECORD) as (version, document):
        if document["checksum"] != _checksum(record := document["result"]):
            raise ValueError("it does not match its checksum")
    if version == 1:
        record |= {"timed_out": False, "witness": None}
        record["model"]["landmarks"] = None
    return {"pilot": {}, "note": ""} | dict.fromkeys(_SINCE_VERSION_3) | record


def _describe_critic(critic: Critic) -> dict[str, Any]:
    try:
        settings = json.loads(json.dumps(critic.settings()))
    except (AttributeError, NotImplementedError, TypeError) as error:
        raise InputError(
            f"The result's critic, a {type(critic).__name__}, cannot be saved, so nothing was. "
            "Make it a botorch_bed.critics.Critic whose settings() are JSON, or set result.critic "
            "to None: one is then trained when a posterior needs it."
        ) from error
    return {
        "kind": kind_of(type(critic)),
        "settings": settings,
        "targeted": critic.targets is not None,
    }


def _rebuild_critic(
    saved: dict[str, Any], tensors: dict[str, Tensor], model: SimulatorModel, folder: Path
) -> Critic:
    if (cls := class_of(saved["kind"])) is None:
        raise InputError(
            f"The result in {folder} has a critic of the class {saved['kind']}. Import or define "
            "that first, or pass reestimate=True to do without it."
        )
    with seeded(0):
        critic = cls.from_settings(saved["settings"])
    critic.load_state_dict(
        {k.removeprefix("critic."): v for k, v in tensors.items() if k.startswith("critic.")}
    )
    if isinstance(critic, Regression):
        critic.noise = model.simulator.noise
    return critic.bound_to(model.prior, model.targets if saved["targeted"] else None)


def _rebuild_witness(saved: dict[str, Any], tensors: dict[str, Tensor]) -> Witness:
    samples = [
        Sample(Job(tensors[f"theta.{i}"], tensors[f"design.{i}"], seed), tensors[f"sums.{i}"])
        for i, seed in enumerate(saved["seeds"])
    ]
    return Witness(saved["fingerprint"], samples)


def _describe(model: SimulatorModel) -> dict[str, Any]:
    quartiles = torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
    return {
        "parameters": list(model.parameter_names),
        "targets": model.targets and model.targets.names,
        "quartiles": model.prior.reference_draws.quantile(quartiles, 0).tolist(),
    }


def _landmarks(model: SimulatorModel, theta: Tensor | None = None) -> dict[str, Any]:
    """The prior's density and the targets at a few thetas, which any edit of them changes."""
    prior = model.prior
    theta = prior.covering.reference_draws[:_NUM_LANDMARKS] if theta is None else theta
    return {
        "theta": theta.tolist(),
        "density": prior.log_prob(theta).nan_to_num().tolist() if prior.normalized else None,
        "targets": model.targets and model.targets(theta).nan_to_num().tolist(),
    }


def _check_prior(saved: dict[str, Any], model: SimulatorModel, folder: Path) -> None:
    given = _describe(model)
    differing = [key for key in ("parameters", "targets") if saved[key] != given[key]]
    if not differing:
        # Quartiles, and loosely, since another release of torch may draw other random numbers.
        old, new = (torch.tensor(part["quartiles"], dtype=torch.float64) for part in (saved, given))
        reach = 0.15 * (old[2] - old[0]) + model.prior.discrete
        if (((old - new).abs() > reach) & ~model.prior.listed).any():
            differing = ["quartiles"]
    if differing:
        key = differing[0]
        raise another_model(folder, f"its prior has {key} {saved[key]}, and this one {given[key]}")
    if (before := saved["landmarks"]) is not None:
        after = _landmarks(model, torch.tensor(before["theta"], dtype=torch.float64))
        for key, part in (("density", "prior"), ("targets", "targets")):
            if before[key] and after[key]:
                old, new = (torch.tensor(m[key], dtype=torch.float64) for m in (before, after))
                if ((old - new).abs() > 1e-4 * (1.0 if key == "density" else old.std(0))).any():
                    raise another_model(folder, f"the {part} changed")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(record: dict[str, Any]) -> str:
    return _digest(json.dumps(record).encode())


def _weights_path(folder: Path, record: dict[str, Any]) -> Path:
    return folder / f"result-{record['weights'][:12]}.safetensors"
