"""Recording the config keys that a model component depends on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fvcore.common.config import CfgNode


@contextmanager
def record_key_reads(cfg: CfgNode) -> Iterator[tuple[CfgNode, dict[str, Any]]]:
    """Yield a copy of ``cfg``, and a dict that records each dotted key read from the copy.

    After the block, the dict is final: reading any other key from the copy raises a RuntimeError.
    """
    read_values: dict[str, Any] = {}
    is_recording = True

    class RecordingNode(type(cfg)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            value, key = super().__getitem__(name), self.__dict__["prefix"] + name
            if not isinstance(value, Mapping) and key not in read_values:
                if not is_recording:
                    raise RuntimeError(
                        f"{key} is first read after the encoder was built, so the feature cache "
                        "key would omit it; read it in __init__ or from_config"
                    )
                read_values[key] = value
            return value

        # dict's implementations of these would bypass __getitem__.
        get, items, values = Mapping.get, Mapping.items, Mapping.values

        def __iter__(self) -> Iterator[str]:
            return iter(dict.keys(self))

        def __deepcopy__(self, _: Any) -> CfgNode:
            return copy_node(self, self.__dict__["prefix"])

    def copy_node(node: Any, prefix: str) -> CfgNode:
        recorder = RecordingNode()
        recorder.__dict__["prefix"] = prefix
        for name, value in dict.items(node):
            recorder[name] = (
                copy_node(value, f"{prefix}{name}.") if isinstance(value, dict) else value
            )
        return recorder

    yield copy_node(cfg, ""), read_values
    is_recording = False
