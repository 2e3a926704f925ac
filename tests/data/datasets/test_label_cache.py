import numpy as np
from samples import make_random_graph

from td2_d2.data.datasets import label_cache as cache_module


def test_cache_detects_corruption_at_any_offset(tmp_path, label_cache, monkeypatch):
    graph = make_random_graph(0)

    def load_splits():
        monkeypatch.setattr(cache_module, "_memory_cache", {})
        return cache_module.load_cached_splits(tmp_path, [], lambda: {"train": [{"graph": graph}]})

    load_splits()
    (file,) = label_cache.rglob("*.safetensors")
    original = file.read_bytes()
    corrupted = [original.replace(b'"F64"', b'"I64"'), original[:-64] + bytes(64)]
    for offset in range(0, len(original), 37):
        corrupted.append(original[:offset] + bytes([original[offset] ^ 1]) + original[offset + 1 :])
    for content in corrupted:
        file.write_bytes(content)
        np.testing.assert_equal(vars(load_splits()["train"][0]["graph"]), vars(graph))
