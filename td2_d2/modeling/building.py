"""Error handling for building a model from an invalid or untrusted config."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules import module as hooks

from ..errors import MAX_WEIGHTS, InputError
from ..plugins import has_user_code_frame
from ..utils.device_errors import is_out_of_memory


@contextmanager
def guard_model_construction() -> Iterator[None]:
    """Raise ``InputError`` if the model built in this context is invalid or too large.

    Errors from user code propagate unchanged. Layers register a weight before they initialize it,
    so a weight over the limit is rejected before it occupies memory.
    """
    weight_count = 0

    def count_weights(_: nn.Module, name: str, weight: Tensor | None) -> None:
        nonlocal weight_count
        weight_count += 0 if weight is None else weight.numel()
        if weight_count > MAX_WEIGHTS:
            raise InputError(
                f"the config's model has at least {weight_count:,} weights, over the limit of "
                f"{MAX_WEIGHTS:,} weights; lower the sizes under MODEL"
            )

    try:
        with (
            hooks.register_module_parameter_registration_hook(count_weights),
            hooks.register_module_buffer_registration_hook(count_weights),
        ):
            yield
    except InputError:
        raise
    except (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError) as error:
        # Detectron2's and torch's layers raise these types for invalid arguments.
        if has_user_code_frame(error) or is_out_of_memory(error):
            raise
        raise InputError(
            f"cannot build a model from the config ({error!r:.200}); check the sizes and names "
            "under MODEL"
        ) from error
