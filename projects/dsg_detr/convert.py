"""The layout of DSG-DETR's public checkpoints, for ``td2 convert dsg_detr``."""

from pathlib import Path

from td2_d2.checkpoint.convert import CONVERTER_REGISTRY, Weights, from_sttran_layout

_KEY_RENAMES = [
    (r"^object_classifier\.encoder_tran\.", "tracklet_encoder."),
    (r"^local_transformer\.", "spatial."),
    (r"^global_transformer\.", "temporal."),
]


@CONVERTER_REGISTRY.register()
def dsg_detr(weights: Weights, task: str) -> tuple[Path, Weights]:
    """Return the config path and the head's state dict for a DSG-DETR checkpoint.

    Args:
        weights: the checkpoint's state dict.
        task: the task that it was trained for.
    """
    state_dict = {
        name.replace("pairs.classifier.", "predicates."): value
        for name, value in from_sttran_layout(weights, _KEY_RENAMES).items()
        if not name.endswith("positional_encoder.pe")  # computed, not stored
        and not (task == "predcls" and name.startswith("classifier.decoder."))  # never trained
    }
    return Path(__file__).parent / f"configs/{task}.yaml", state_dict
