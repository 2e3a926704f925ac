import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

from td2_d2.errors import InputError
from td2_d2.io.serialization.pickles import read_pickle


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_read_pickle_round_trips_containers_and_arrays(tmp_path, protocol):
    arrays = [
        np.arange(6, dtype=np.float32).reshape(2, 3).T,
        np.zeros((0, 4)),
        np.array([1, 300], ">i4"),
        np.array([True]),
        np.float32(1.5),
    ]
    containers = {"set": {1}, "tuple": (None, b"\xff", b"", "é"), "ordered": OrderedDict(a=1)}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps((arrays, containers), protocol))
    actual_arrays, actual_containers = read_pickle(tmp_path / "a.pkl")
    assert actual_containers == containers
    for a, b in zip(actual_arrays, arrays, strict=True):
        np.testing.assert_array_equal(a, b)
        assert a.dtype.name == b.dtype.name


def test_read_pickle_reads_python_2_array(tmp_path):
    (tmp_path / "a.pkl").write_bytes(
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x04\x00\x00\xc0\xbftb."
    )
    assert read_pickle(tmp_path / "a.pkl").tolist() == [-1.5]


def test_read_pickle_does_not_execute_code(tmp_path):
    class TouchOnLoad:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(TouchOnLoad()))
    with pytest.raises(InputError, match=r"a\.pkl: loading it would run"):
        read_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content, message",
    [
        (pickle.dumps(np.array([None])), "type object"),
        (pickle.dumps(list(range(99)))[:-9], "invalid pickle"),
        (b"<html>Quota exceeded</html>", "invalid pickle"),
        (b"", "invalid pickle"),
    ],
)
def test_read_pickle_rejects_invalid_files(tmp_path, content, message):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_pickle(tmp_path / "a.pkl")
