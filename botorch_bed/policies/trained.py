"""A trained policy, and its files."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from botorch_bed.core.envelope import Envelope
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import read_bytes, read_with_part, saving_in, write_together
from botorch_bed.core.seeding import seeded
from botorch_bed.core.warp import Warp
from botorch_bed.policies.base import Chooser, Policy
from botorch_bed.policies.networks import DesignNetwork
from botorch_bed.policies.placement import decode, place
from botorch_bed.space import DesignSpace

ENVELOPE = Envelope(1, "Restore a copy, or train it again.", key="version")
DESCRIPTION = "policy.json"


@dataclass(frozen=True)
class Training:
    """How a policy was trained. `trace` follows the objective, which is no estimate of the EIG."""

    method: str
    gradient: str
    num_simulations: int
    seed: int
    trace: list[float]


class TrainedPolicy(Policy):
    """A network from a history to the next row. Get one from `train_policy` or `load_policy`."""

    def __init__(
        self, space: DesignSpace, network: DesignNetwork, accepts_failures: bool, training: Training
    ) -> None:
        super().__init__(space, network.encoder.horizon)
        self.network, self.accepts_failures, self.training = network, accepts_failures, training
        self.num_outcomes = len(network.encoder.warp.sd)

    @property
    def method(self) -> str:
        """The method that ran: "dad", "idad" or "black-box"."""
        return self.training.method

    @property
    def num_simulations(self) -> int:
        return self.training.num_simulations

    @property
    def adaptive(self) -> bool:
        return self.network.correction is not None

    def start(self, count: int, seed: int) -> Chooser:
        totals, seen = torch.zeros((), dtype=torch.float32), 0

        def choose(design: Tensor, y: Tensor) -> Tensor:
            nonlocal totals, seen
            features = self.space.features(design[:, seen:])
            totals = totals + self.network.encoder(features, y[:, seen:]).sum(1)
            seen = design.shape[1]
            logits = self.network(totals, seen)
            return place(self.space, decode(self.space, logits), design)

        return choose

    def save(self, folder: str | Path) -> None:
        """Write policy.json and the weights. An interrupted save leaves the old policy whole."""
        folder = Path(folder)
        weights = save(self.network.state_dict())
        content = {
            "space": self.space.to_dict(),
            "horizon": self.horizon,
            "num_outcomes": self.num_outcomes,
            "adaptive": self.adaptive,
            "accepts_failures": self.accepts_failures,
            "training": asdict(self.training),
        }
        checksum = _checksum(content, weights)
        # Weights are named by their checksum, so replacing the description is the one commit.
        files = {
            _weights_path(folder, checksum): weights,
            folder / DESCRIPTION: ENVELOPE.encode({"checksum": checksum, "policy": content}),
        }
        try:
            with saving_in(folder):
                write_together(files, list(folder.glob(f"policy-{'[0-9a-f]' * 16}.safetensors")))
        except OSError as error:
            raise InputError(f"Cannot save in {folder} ({error}). Choose another.") from error


def load_policy(folder: str | Path) -> TrainedPolicy:
    """The policy that `policy.save(folder)` wrote. It needs no model, and runs no saved code."""
    path = Path(folder) / DESCRIPTION
    if not path.is_file():
        raise InputError(f"There is no {path}. Pass the folder that was given to policy.save.")
    with ENVELOPE.opened(read_bytes(path), f"The policy in {folder}"):
        # The description is read again, since a save may have replaced it along with the weights.
        content, weights = read_with_part(
            path, lambda content: _weights_path(path.parent, json.loads(content)["checksum"])
        )
        description = json.loads(content)
        if _checksum(description["policy"], weights) != description["checksum"]:
            raise ValueError("its files do not match their checksum")
        return _rebuild(description["policy"], weights)


def _rebuild(content: dict, weights: bytes) -> TrainedPolicy:
    space, warp = DesignSpace.from_dict(content["space"]), Warp(content["num_outcomes"])
    with seeded(0):
        network = DesignNetwork(space.num_features, warp, content["horizon"], content["adaptive"])
    network.load_state_dict(load(weights))
    training = Training(**content["training"])
    return TrainedPolicy(space, network, content["accepts_failures"], training)


def _checksum(content: dict, weights: bytes) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + weights).hexdigest()


def _weights_path(folder: Path, checksum: str) -> Path:
    return folder / f"policy-{int(checksum[:16], 16):016x}.safetensors"
