"""Which of a Pyro model's sites feed which, read from its operations rather than from its draws."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These read a tensor's form, and not its values.
_OF_FORM = ("__get__", "__len__", "dim", "size", "numel", "is_floating_point", "is_complex")


class Flow(TorchFunctionMode):
    """Follows each site's value through torch. Give `mark` to `run_model` as `changed`.

    `parents` has the sites that each site's value was computed from. A value that leaves torch, as
    in `if value:` or `value.item()`, may affect anything after it: `suspects` has those.
    """

    def __init__(self) -> None:
        super().__init__()
        self.parents: dict[str, frozenset[str]] = {}
        self.suspects: dict[str, frozenset[str]] = {}
        self.escaped: frozenset[str] = frozenset()
        # Each tensor is kept, so that its id is never another's.
        self._marked: dict[int, tuple[Tensor, frozenset[str]]] = {}

    def sources(self, value: object) -> frozenset[str]:
        return self._marked.get(id(value), (None, frozenset()))[1]

    def mark(self, site: Any) -> Tensor:
        name, value = site["name"], site["value"].clone()
        self.parents[name], self.suspects[name] = self.sources(value), self.escaped
        # What is observed here is deterministic, and only passes on what it was made from.
        own = self.parents[name] if site["is_observed"] else frozenset([name])
        self._marked[id(value)] = value, own
        return value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        sources = frozenset().union(*map(self.sources, tree_leaves((args, kwargs))))
        if not sources:
            return result
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        for tensor in tensors:
            # A write into a view changes a tensor that this call never names.
            for written in (tensor, tensor._base if tensor is (args or [None])[0] else None):
                if written is not None:
                    self._marked[id(written)] = written, sources | self.sources(written)
        if not tensors and getattr(func, "__name__", "") not in _OF_FORM:
            self.escaped |= sources
        return result
