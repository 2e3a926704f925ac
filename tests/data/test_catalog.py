import pytest
from dataset_samples import get_named_relations, make_object_annotation, write_action_genome
from detectron2.data import DatasetCatalog, MetadataCatalog
from samples import FLAT_VOCABULARY, make_random_graph

from td2_d2.data import catalog
from td2_d2.errors import InputError
from td2_d2.io.graphs import write_graphs
from td2_d2.structures import Vocabulary


@pytest.fixture(autouse=True)
def _clear_catalogs(monkeypatch):
    monkeypatch.setattr(MetadataCatalog, "data", {})
    monkeypatch.setattr(DatasetCatalog, "data", {})


def test_builtin_datasets_use_environment_root_by_default(tmp_path, monkeypatch):
    catalog.register_builtin_datasets()
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "empty"))
    with pytest.raises(InputError, match=r"empty.*DETECTRON2_DATASETS"):
        catalog.load_dataset("action_genome_train")
    write_action_genome(
        tmp_path / "action_genome", {"A.mp4": {n: [make_object_annotation()] for n in (1, 2, 3)}}
    )
    catalog.register_builtin_datasets(tmp_path)
    catalog.register_builtin_datasets()
    assert len(DatasetCatalog.get("action_genome_train")) == 1
    assert len(catalog.load_dataset("action_genome_train_no_small")) == 1
    assert catalog.get_dataset_vocabulary("action_genome_test").subject == "person"


def test_register_directory_replaces_previous_splits(tmp_path):
    for seed, name in enumerate(["a/train.json", "a/val.json", "b/train.json"]):
        write_graphs(tmp_path / name, [make_random_graph(seed)])
    assert catalog.register_directory(tmp_path / "a") == ["train", "val"]
    assert catalog.register_directory(tmp_path / "b") == ["train"]
    assert catalog.load_dataset("train")[0]["graph"].video_id == "video2"
    with pytest.raises(InputError, match="--data"):
        catalog.load_dataset("val")


def test_register_videos_translates_graphs_to_vocabulary():
    graph = make_random_graph(0, FLAT_VOCABULARY)
    superset = Vocabulary.ungrouped(
        ["ant", *FLAT_VOCABULARY.objects], ["above", *FLAT_VOCABULARY.predicates]
    )
    catalog.register_videos("pets", lambda: [{"graph": graph, "file_name": "x"}], lambda: superset)
    (record,) = catalog.load_dataset("pets")
    assert record["graph"].labels == superset.objects and record["file_name"] == "x"
    assert get_named_relations(record["graph"]) == get_named_relations(graph)
    with pytest.raises(InputError, match=r"'pet'.*pets"):
        catalog.get_dataset_vocabulary("pet")
