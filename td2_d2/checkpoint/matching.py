"""Validating weights against a model, and remapping them to another vocabulary."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ..errors import InputError, format_names
from ..io.serialization.weights import Weights
from ..structures import Vocabulary, find_name_indices

DETECTOR_ROWS = {
    f"roi_heads.box_predictor.{layer}.{parameter}": "objects"
    for layer in ("cls_score", "bbox_pred")
    for parameter in ("weight", "bias")
}


def match_weights(expected: Weights, weights: Weights) -> Weights:
    """Return ``weights`` with exactly the keys of ``expected``.

    Args:
        expected: the model's current state_dict.
        weights: the state_dict that will replace it.

    Raises:
        InputError: naming the missing, unexpected, misshapen and non-finite tensors.
    """
    # Only an unfrozen BatchNorm has this counter, and its output does not depend on it.
    counter = "num_batches_tracked"
    weights = {n: value for n, value in weights.items() if n in expected or not n.endswith(counter)}
    weights = {name: value for name, value in expected.items() if name.endswith(counter)} | weights
    common_names = [name for name in expected if name in weights]
    problems = {
        "missing": [name for name in expected if name not in weights],
        "unexpected": [name for name in weights if name not in expected],
        "shape mismatch": [
            f"{name} ({list(weights[name].shape)}, expected {list(expected[name].shape)})"
            for name in common_names
            if weights[name].shape != expected[name].shape
        ],
        "not finite": [
            name
            for name in common_names
            if weights[name].shape == expected[name].shape
            and not weights[name].sum(dtype=torch.float32).isfinite()
            and expected[name].isfinite().all()  # an attention mask is initialized with -inf
        ],
    }
    if any(problems.values()):
        summary = "; ".join(
            f"{problem}: {format_names(names)}" for problem, names in problems.items() if names
        )
        raise InputError(f"weights do not match the model ({summary}); use their training config")
    return weights


def _remap_rows(
    source: Tensor, initial: Tensor, source_names: Sequence[str], names: Sequence[str]
) -> Tensor:
    """Return ``initial`` with the rows of ``source`` that have the same name.

    Each name has one row, or four for boxes. An additional last row is the background's. If the
    shapes fit none of these layouts, ``source`` is returned.
    """
    for rows_per_name, background_rows in ((1, 0), (1, 1), (4, 0)):
        sizes = [rows_per_name * len(table) + background_rows for table in (source_names, names)]
        if [len(source), len(initial)] == sizes and source.shape[1:] == initial.shape[1:]:
            first_rows = torch.as_tensor(find_name_indices(names, source_names)) * rows_per_name
            source_rows = (first_rows[:, None] + torch.arange(rows_per_name)).flatten()
            if background_rows:
                source_rows = torch.cat([source_rows, torch.tensor([len(source) - 1])])
            remapped = initial.cpu().clone()
            remapped[source_rows >= 0] = source[source_rows[source_rows >= 0]].to(remapped.dtype)
            return remapped
    return source


def remap_vocabulary(
    weights: Weights,
    model_weights: Weights,
    row_types: Mapping[str, str],
    source: Vocabulary,
    target: Vocabulary,
) -> Weights:
    """Return ``weights`` with their per-name rows in the order of another vocabulary.

    Args:
        weights: the state_dict to remap.
        model_weights: the model's state_dict, which supplies the rows of names that ``source``
            lacks.
        row_types: for each tensor to remap, whether its rows are "objects" or "predicates".
        source, target: the vocabularies of ``weights`` and of ``model_weights``.
    """
    return weights | {
        name: _remap_rows(
            weights[name], model_weights[name], getattr(source, row_type), getattr(target, row_type)
        )
        for name, row_type in row_types.items()
        if name in weights and name in model_weights
    }
