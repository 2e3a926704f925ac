"""Detection of optional dependencies, and one-line errors for those that are missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

from ..errors import MissingDependencyError

_PREDICT_EXTRA_MODULES = {"cv2", "fvcore", "timm", "torch", "torchvision", "transformers", "yaml"}
_INSTALL_DETECTRON2 = "run `make env` in a checkout, or `conda install -c conda-forge detectron2`"


def _is_missing_torchscript(error: Exception) -> bool:
    if not isinstance(error, AttributeError):
        return False
    return (getattr(error.obj, "__name__", ""), error.name) == ("torch.jit", "script")


@cache
def _get_detectron2_problem() -> str | None:
    """Import Detectron2, and return why that failed, or None if it succeeded."""
    try:
        import_module("detectron2.modeling")
    except (ImportError, AttributeError) as error:
        if _is_missing_torchscript(error):
            return (
                "calls torch.jit.script, which torch 2.16 removed; install torch 2.6 to 2.15 and a "
                "Detectron2 built for it, or run `make env` in a checkout"
            )
        if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("detectron2"):
            return f"is not installed; {_INSTALL_DETECTRON2}"
        return f"cannot be imported ({' '.join(str(error).split()):.200}); {_INSTALL_DETECTRON2}"
    # iopath's telemetry only prints a spurious traceback.
    import_module("detectron2.utils.file_io").PathManager.set_logging(False)
    return None


def has_detectron2() -> bool:
    """Return whether Detectron2 is installed and can be imported with the installed torch."""
    return _get_detectron2_problem() is None


def require_detectron2(feature: str) -> None:
    """Raise a ``MissingDependencyError`` that names ``feature``, unless Detectron2 is usable."""
    if problem := _get_detectron2_problem():
        raise MissingDependencyError(f"{feature} needs Detectron2, which {problem}") from None


@contextmanager
def explain_missing_dependencies(feature: str) -> Iterator[None]:
    """Convert a failed import of an optional dependency to a ``MissingDependencyError``.

    Args:
        feature: the subject of the message, such as ``"td2 train"``.
    """
    try:
        yield
    except (ImportError, AttributeError) as error:
        module = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
        if module.partition(".")[0] == "detectron2" or _is_missing_torchscript(error):
            require_detectron2(feature)
        elif module in _PREDICT_EXTRA_MODULES:
            raise MissingDependencyError(
                f"{feature} needs the module {module}, which is not installed; run "
                '`pip install ".[predict]"` in a checkout'
            ) from None
        raise
