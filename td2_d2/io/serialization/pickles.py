"""Reading data-only pickles, without executing the code that a pickle may reference."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import InputError
from ...utils.file_io import StrPath, open_input


def _build_safe_dtype(name: str, *_: object) -> np.dtype:
    dtype = np.dtype(name, copy=True)  # a copy, since unpickling then sets its byte order
    if dtype.kind not in "biufcSU":
        raise InputError(f"unsupported array of type {dtype}; expected a numeric or string dtype")
    return dtype


# Their private module depends on the NumPy version, so obtain them through `__reduce__`.
_scalar = np.float64(0).__reduce__()[0]
_from_buffer = np.zeros(1).__reduce_ex__(5)[0]

_reconstruct = np.zeros(1).__reduce__()[0]

ARRAY_GLOBALS: list[Any] = [
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"},
    *(
        (function, f"numpy.{module}.multiarray.{function.__name__}")  # type: ignore[union-attr]
        for function in (_reconstruct, _scalar)
        for module in ("core", "_core")
    ),
]
"""The globals that ``torch.load(weights_only=True)`` needs for numeric and string arrays."""

_ALLOWED_GLOBALS: dict[str, Any] = {
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.bytes": lambda: b"",  # protocol 2 writes empty bytes as this call,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # and all others as this one
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": _build_safe_dtype,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _DataUnpickler(pickle.Unpickler):
    allowed_globals: Mapping[str, Any]

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        key = key.replace("__builtin__", "builtins")
        if key not in self.allowed_globals:
            raise InputError(
                f"loading it would run {module}.{name}; only builtin containers and NumPy arrays "
                "are allowed. Download the original file again"
            )
        return self.allowed_globals[key]


def read_pickle(path: StrPath, extra_globals: Mapping[str, Any] | None = None) -> Any:
    """Read builtin containers and NumPy arrays, as pickled by Python 2 or 3.

    Args:
        path: the pickle file.
        extra_globals: further qualified names to allow, and the callables that replace them.
    """
    with open_input(path) as file:
        unpickler = _DataUnpickler(file, encoding="latin1")
        unpickler.allowed_globals = {**_ALLOWED_GLOBALS, **(extra_globals or {})}
        try:
            return unpickler.load()
        except (InputError, OSError):
            raise
        except Exception as error:  # pickle documents that damaged input may raise anything
            raise InputError(f"invalid pickle ({error!r}); download it again") from None
