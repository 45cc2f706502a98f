"""Saved results: result.json, and the safetensors file that it names."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import load, save

from botorch_bed.critics import Critic, FlatCritic, MixtureCritic
from botorch_bed.emulator import Emulator
from botorch_bed.errors import InputError
from botorch_bed.estimate import Estimate
from botorch_bed.files import read_bytes, write_atomically
from botorch_bed.methods import Checkpoint
from botorch_bed.model import SimulatorModel
from botorch_bed.seeding import seeded
from botorch_bed.space import DesignSpace

if TYPE_CHECKING:
    from botorch_bed.result import DesignResult

FORMAT_VERSION = 1
_CRITICS: dict[str, type[Critic]] = {
    "emulator": Emulator,
    "mixture": MixtureCritic,
    "flat": FlatCritic,
}
_PLAIN_FIELDS = ("num_simulations", "method", "seed", "interrupted")
_MOST_SAVED_VALUES = 2_000_000


def write_result(folder: Path, result: "DesignResult") -> None:
    """Weights get a new name and the JSON is replaced last, so a failure spares the old save."""
    kind = next((name for name, cls in _CRITICS.items() if type(result.critic) is cls), None)
    critic = result.critic if kind else None
    history = result.history[
        :: -1 - len(result.history) * result.design.numel() // _MOST_SAVED_VALUES
    ][::-1]
    tensors = {
        f"critic.{key}": value for key, value in (critic.state_dict() if critic else {}).items()
    }
    tensors |= {f"history.{index}": point.design for index, point in enumerate(history)}
    weights = save({key: value.clone().contiguous() for key, value in tensors.items()})
    record = {name: getattr(result, name) for name in _PLAIN_FIELDS} | {
        "design": result.design.tolist(),
        "eig": asdict(result.eig),
        "space": result.space.to_dict(),
        "model": _describe(result.model),
        "critic": critic
        and {"kind": kind, "settings": critic.settings(), "targeted": critic.targets is not None},
        "history": [
            [point.num_simulations, point.seconds, asdict(point.estimate)] for point in history
        ],
        "weights": _digest(weights),
    }
    document = {"format_version": FORMAT_VERSION, "checksum": _checksum(record), "result": record}
    folder.mkdir(parents=True, exist_ok=True)
    path = _weights_path(folder, _digest(weights))
    write_atomically(path, weights)
    write_atomically(folder / "result.json", json.dumps(document, indent=1).encode())
    for old in set(folder.glob(f"result-{'[0-9a-f]' * 12}.safetensors")) - {path}:
        old.unlink()


def read_record(folder: Path) -> dict[str, Any]:
    """The contents of result.json, checked. It needs no model."""
    path = folder / "result.json"
    if not path.is_file():
        raise InputError(f"There is no saved result in {folder}: it has no result.json.")
    content = read_bytes(path)
    try:
        document = json.loads(content)
        version = document["format_version"]
        intact = version != FORMAT_VERSION or document["checksum"] == _checksum(document["result"])
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path) from error
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version!r}, and this release reads "
            f"{FORMAT_VERSION}. Upgrade botorch_bed."
        )
    if not intact:
        raise _damaged(path)
    return document["result"]


def read_result(folder: Path, model: SimulatorModel) -> dict[str, Any]:
    """The fields of a `DesignResult`."""
    record = read_record(folder)
    _check_model(record["model"], model, folder)
    path = _weights_path(folder, record["weights"])
    if not path.is_file() or _digest(weights := read_bytes(path)) != record["weights"]:
        raise _damaged(path)
    tensors, space, critic = load(weights), DesignSpace.from_dict(record["space"]), None
    if (saved := record["critic"]) is not None:
        with seeded(0):
            critic = _CRITICS[saved["kind"]].from_settings(saved["settings"])
        critic.load_state_dict(
            {k.removeprefix("critic."): v for k, v in tensors.items() if k.startswith("critic.")}
        )
        critic.bound_to(model.prior, model.targets if saved["targeted"] else None)
    return {name: record[name] for name in _PLAIN_FIELDS} | {
        "design": torch.tensor(record["design"], dtype=space.dtype),
        "eig": Estimate(**record["eig"]),
        "model": model,
        "space": space,
        "critic": critic,
        "history": [
            Checkpoint(count, seconds, Estimate(**estimate), tensors[f"history.{index}"])
            for index, (count, seconds, estimate) in enumerate(record["history"])
        ],
    }


def _describe(model: SimulatorModel) -> dict[str, Any]:
    quartiles = torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
    return {
        "parameters": list(model.parameter_names),
        "targets": model.targets and model.targets.names,
        "quartiles": model.prior.reference_draws.quantile(quartiles, 0).tolist(),
    }


def _check_model(saved: dict[str, Any], model: SimulatorModel, folder: Path) -> None:
    given = _describe(model)
    differing = [key for key in ("parameters", "targets") if saved[key] != given[key]]
    if not differing:
        # Quartiles, and loosely, since another release of torch may draw other random numbers.
        old, new = (torch.tensor(part["quartiles"], dtype=torch.float64) for part in (saved, given))
        if (((old - new).abs() > 0.15 * (old[2] - old[0])) & ~model.prior.discrete).any():
            differing = ["quartiles"]
    if differing:
        key = differing[0]
        raise InputError(
            f"The result in {folder} came from another model: its prior has {key} {saved[key]}, "
            f"and this one has {given[key]}. Pass the model that it was designed with."
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum(record: dict[str, Any]) -> str:
    return _digest(json.dumps(record).encode())


def _weights_path(folder: Path, digest: str) -> Path:
    return folder / f"result-{digest[:12]}.safetensors"


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged or missing. Restore it from a copy, or run the design again."
    )
