"""Saving through Ax's JSON and SQL storage, with nothing lost.

Both write observations with `DataFrame.to_json`, which keeps 10 decimals: 1.2e-12 comes back as 0.
A stock `Client` saves a trial as it completes, before any node can act, so the repair has to be
in Ax's two encoders. They are made to write each number as its exact text, which Ax's own decoders
turn back into a float, with or without this library.
"""

import functools
import json
from pathlib import Path
from typing import Any

from ax.api.client import Client
from ax.api.configs import StorageConfig
from ax.core.data import Data
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.storage.botorch_modular_registry import register_acquisition, register_acquisition_function
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY
from ax.storage.sqa_store.encoder import Encoder
from ax.storage.transform_registry import register_transform

from botorch_bed.acquisition import qMutualInformation
from botorch_bed.ax.campaign import Campaign
from botorch_bed.ax.modular import GuidedAcquisition, SimulatorSurrogate, SimulatorUnits
from botorch_bed.ax.node import DesignNode
from botorch_bed.core.errors import InputError
from botorch_bed.core.files import write_atomically
from botorch_bed.methods import Method
from botorch_bed.methods.sequential import Policy
from botorch_bed.model import SimulatorModel


def save_client(client: Client, filepath: str | Path) -> None:
    """Save any Ax client as JSON. Where `Client`'s own save fails, it leaves an empty file."""
    write_atomically(Path(filepath), json.dumps(client._to_json_snapshot()).encode())


def load_client(filepath: str | Path, storage_config: StorageConfig | None) -> Client:
    try:
        return Client.load_from_json_file(str(filepath), storage_config)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{filepath} is damaged, or is no saved Ax client: {error!r}") from error


def restore_model(
    loaded: Client | GenerationStrategy,
    model: SimulatorModel,
    *,
    method: str | Method | Policy | None = None,
) -> None:
    """Give a loaded client or strategy its model again, and its method if that was an object."""
    strategy = loaded._maybe_generation_strategy if isinstance(loaded, Client) else loaded
    nodes = strategy._nodes if strategy else []
    specs = [spec for node in nodes for spec in node.generator_specs]
    holders = [*nodes, *(spec.generator_kwargs.get("surrogate") for spec in specs)]
    campaigns = [h.campaign for h in holders if isinstance(h, DesignNode | SimulatorSurrogate)]
    if not campaigns:
        raise InputError(
            "Nothing in this generation strategy takes a model. Set one that has a DesignNode."
        )
    for campaign in campaigns:
        campaign.attach(model, method)


def register_with_ax() -> None:
    """Teach Ax's storage this package's classes, and exact observations."""
    for kind in (Campaign, DesignNode, SimulatorSurrogate):
        _register(kind)
    register_acquisition(GuidedAcquisition)
    register_acquisition_function(qMutualInformation)
    register_transform(SimulatorUnits)
    CORE_ENCODER_REGISTRY[Data] = _data_to_dict
    rounding = Encoder.data_to_sqa

    @functools.wraps(rounding)
    def data_to_sqa(self: Encoder, data: Data, *args: Any, **kwargs: Any) -> Any:
        record = rounding(self, data, *args, **kwargs)
        record.data_json = _exact_json(data)
        return record

    Encoder.data_to_sqa = data_to_sqa


def _register(kind: Any) -> None:
    CORE_ENCODER_REGISTRY[kind] = lambda value: {"__type": kind.__name__, **value.to_dict()}
    CORE_DECODER_REGISTRY[kind.__name__] = lambda **saved: kind.from_dict(saved)


def _data_to_dict(data: Data) -> dict[str, Any]:
    return {"__type": "Data", "df": {"__type": "DataFrame", "value": _exact_json(data)}}


def _exact_json(data: Data) -> str:
    frame = data.full_df
    texts = {name: [repr(x) for x in frame[name].tolist()] for name in ("mean", "sem")}
    return frame.assign(**texts).to_json()
