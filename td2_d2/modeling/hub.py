"""Loading Hugging Face models by name or from a directory, without running remote code."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..utils.device_errors import get_first_line, is_out_of_memory

_TIMEOUT_SECONDS = 10  # for each metadata request before a download


def read_network(auto_class: Any, source: str, unused_prefixes: str | tuple[str, ...] = ()) -> Any:
    """Load a frozen float32 network, and raise ``ValueError`` if any weights are missing.

    Args:
        auto_class: a ``transformers`` auto class, such as ``AutoModel``.
        source: a model name or directory.
        unused_prefixes: the name prefixes of weights that may be missing.
    """
    net, loading_info = auto_class.from_pretrained(
        source, trust_remote_code=False, output_loading_info=True
    )
    if missing := [
        name for name in loading_info["missing_keys"] if not name.startswith(unused_prefixes)
    ]:
        # Missing weights would be randomly initialized.
        raise ValueError(f"the checkpoint has no weights for {min(missing)}")
    return net.float().eval().requires_grad_(False)


def build_hub_inputs(processor: Any, images: Sequence[np.ndarray], **options: Any) -> Any:
    """Convert images to the input tensors of a hub model.

    Args:
        processor: the model's image processor, which also receives ``options``.
        images: (H, W, 3) BGR uint8 arrays.
    """
    rgb = [np.ascontiguousarray(image[..., ::-1]) for image in images]
    return processor(rgb, return_tensors="pt", input_data_format="channels_last", **options)


def _announce_download(name: str, role: str) -> None:
    """Print the download size. Offline this fails at once, whereas a download retries each file."""
    import huggingface_hub as hub

    def fetch_file_size(file: str) -> int:
        return (
            hub.get_hf_file_metadata(hub.hf_hub_url(name, file), timeout=_TIMEOUT_SECONDS).size or 0
        )

    fetch_file_size("config.json")
    try:
        size_text = f"{fetch_file_size('model.safetensors') / 1e6:,.0f} MB, "
    except hub.errors.HfHubHTTPError:  # the weights are sharded or in another format
        size_text = ""
    print(f"Downloading the {role} {name} ({size_text}only this once).", file=sys.stderr)
    if sys.stderr.isatty():
        hub.utils.enable_progress_bars()


def load_from_hub[T](
    name: str, read: Callable[[str], T], role: str, option: str, alternative: str
) -> T:
    """Load a model from a directory, the local cache or the hub. Only the hub needs a network.

    Args:
        name: a model name or directory.
        read: loads the model from a name or directory.
        role: what the model is, such as "detector", for messages.
        option: the option or config key that supplied ``name``, for messages.
        alternative: a hint on how to run without the model, for messages.
    """
    try:
        import huggingface_hub as hub
        import transformers
    except ImportError:
        raise InputError(
            f"the {role} {name} needs `pip install transformers timm`; or {alternative}"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    try:
        if Path(name).is_dir():
            return read(name)
        if isinstance(cached := hub.try_to_load_from_cache(name, "config.json"), str):
            try:
                return read(str(Path(cached).parent))
            except (OSError, ValueError, TypeError):
                pass  # the cached download is incomplete, and is resumed below
        _announce_download(name, role)
        return read(name)
    except Exception as error:  # the hub client and the file readers raise unrelated types
        if is_out_of_memory(error) or isinstance(error, InputError):
            raise
        cause = get_first_line(error)
        if Path(name).is_dir():
            article = "an" if role[0] in "aeiou" else "a"
            raise InputError(
                f"{name}: not {article} {role} ({cause}); set {option} to a complete model "
                "directory"
            ) from None
        raise InputError(
            f"the {role} {name} is not on this machine and could not be fetched ({cause}). Check "
            f"its name and run once with network access; set {option} to a directory that "
            f"contains a copy; or {alternative}"
        ) from None
