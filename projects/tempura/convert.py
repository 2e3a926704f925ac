"""The layout of TEMPURA's public checkpoints, for ``td2 convert tempura``."""

from pathlib import Path

import torch

from td2_d2.checkpoint.convert import CONVERTER_REGISTRY, Weights, from_sttran_layout

_KEY_RENAMES = [
    (r"^object_classifier\.encoder_tran\.", "sequences."),
    (r"^object_classifier\.decoder_lin\.0\.", "classifier.decoder.3."),
    (r"^object_classifier\.intermediate\.", "classifier.decoder."),
    (r"^glocal_transformer\.mem_attention\.", "memory."),
]
_MIXTURE_PARAMETERS = {"mean": "mu", "variance": "var", "share": "pi"}


def _pop_mixture_parameter(state_dict: Weights, parameter: str) -> torch.Tensor:
    """Pop the linear layer of each group and component from ``state_dict``, and stack them."""
    component_count = (
        sum(name.startswith(f"a_rel_compress.heads.{parameter}_") for name in state_dict) // 2
    )

    def pop_layer(group: str, component: int) -> torch.Tensor:
        name = f"{group}_rel_compress.heads.{parameter}_{component + 1}"
        return torch.column_stack(
            [state_dict.pop(f"{name}.weight"), state_dict.pop(f"{name}.bias")]
        )

    return torch.cat(
        [
            torch.stack([pop_layer(group, k) for k in range(component_count or 1)], 1)
            for group in "asc"
        ]
    )


@CONVERTER_REGISTRY.register()
def tempura(weights: Weights, task: str) -> tuple[Path, Weights]:
    """Return the config path and the head's state dict for a TEMPURA checkpoint.

    Args:
        weights: the checkpoint's state dict.
        task: the task that it was trained for.
    """
    state_dict = {
        name: value
        for name, value in from_sttran_layout(weights, _KEY_RENAMES).items()
        if not name.endswith("positional_encoder.pe")  # computed, not stored
        and not (task == "predcls" and name.startswith("classifier."))  # never trained
    }
    for target_name, source_name in _MIXTURE_PARAMETERS.items():
        state_dict[f"pairs.classifier.{target_name}"] = _pop_mixture_parameter(
            state_dict, source_name
        )
    predicate_count, _, width = state_dict["pairs.classifier.mean"].shape
    state_dict["memory.counts"] = torch.zeros(predicate_count)  # inference does not use the memory
    state_dict["memory.sums"] = state_dict["memory.prototypes"] = torch.zeros(
        predicate_count, width - 1
    )
    return Path(__file__).parent / f"configs/{task}.yaml", state_dict
