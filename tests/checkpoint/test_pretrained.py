import os
import pickle

import msgspec
import pytest
import torch
from detectron2.modeling import GeneralizedRCNN
from model_samples import (
    C4,
    DETECTOR,
    FPN,
    HEADS,
    assert_refused,
    assert_same_weights,
    make_tiny_config,
    read_run_results,
    run_train_command,
    write_data,
)
from samples import GROUPED_VOCABULARY

from td2_d2.checkpoint.pretrained import COCO_VOCABULARY
from td2_d2.io.serialization.weights import read_weights
from td2_d2.structures import PredicateGroup, Vocabulary

NO_UPDATE = {
    "SOLVER.BASE_LR": 0,
    "SOLVER.MAX_ITER": 1,
}  # so that the loaded weights are saved again
OTHER_VOCABULARY = Vocabulary(
    ("Book", "lamp", "person"),
    (PredicateGroup("all", ("wiping", "kicking", "looking at")),),
)
SCORE_WEIGHT, BOX_WEIGHT = (
    f"roi_heads.box_predictor.{name}.weight" for name in ("cls_score", "bbox_pred")
)


def write_zoo_weights(path, settings=FPN, modify_weights=lambda weights: None):
    torch.manual_seed(7)
    weights = GeneralizedRCNN(make_tiny_config(settings, COCO_VOCABULARY)).state_dict()
    modify_weights(weights)
    arrays = {name: value.numpy() for name, value in weights.items()}
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}))
    return weights


def test_zoo_weights_initialize_detector_and_then_relation_model(data, tmp_path):
    zoo, detector_directory = write_zoo_weights(tmp_path / "zoo.pkl"), tmp_path / "detector"
    settings = FPN | DETECTOR | {"MODEL.WEIGHTS": tmp_path / "zoo.pkl"}
    assert run_train_command(data, detector_directory, settings | NO_UPDATE) == 0
    weights = read_weights(detector_directory / "detector.safetensors")
    person, cup, book = map(COCO_VOCABULARY.objects.index, ("person", "cup", "book"))
    assert torch.equal(
        weights[SCORE_WEIGHT][[0, 1, 3, 4]], zoo[SCORE_WEIGHT][[person, cup, book, 80]]
    )
    assert torch.equal(weights[BOX_WEIGHT][12:], zoo[BOX_WEIGHT][4 * book : 4 * book + 4])
    assert all(torch.equal(weights[n], zoo[n]) for n in zoo if "box_predictor" not in n)
    results = read_run_results(detector_directory)
    assert 0 <= results["bbox"]["AP50"] <= 100

    assert (
        run_train_command(
            data,
            tmp_path / "again",
            FPN | DETECTOR | {"MODEL.WEIGHTS": detector_directory},
            "--eval-only",
        )
        == 0
    )
    assert read_run_results(tmp_path / "again") == results
    # The detector's stored network settings override the config's.
    for index, source in enumerate([detector_directory, detector_directory / "model_final.pth"]):
        relations = {"MODEL.APPEARANCE": True, "MODEL.TASK": "sgdet", "INPUT.MIN_SIZE_TEST": 60}
        output_directory = tmp_path / f"relations{index}"
        assert (
            run_train_command(
                data, output_directory, relations | NO_UPDATE | {"MODEL.WEIGHTS": source}
            )
            == 0
        )
        assert_same_weights(
            output_directory / "detector.safetensors", detector_directory / "detector.safetensors"
        )
    assert run_train_command(data, output_directory, relations, "--eval-only") == 0


def test_zoo_weights_with_missing_classes_support_predcls_but_not_sgdet(data, tmp_path, capsys):
    zoo, settings = (
        write_zoo_weights(tmp_path / "zoo.pkl", C4),
        C4 | {"MODEL.WEIGHTS": tmp_path / "zoo.pkl"},
    )
    assert run_train_command(data, tmp_path / "predcls", settings) == 0
    name = "backbone.res4.0.conv1.weight"
    assert torch.equal(read_weights(tmp_path / "predcls/detector.safetensors")[name], zoo[name])
    status = run_train_command(data, tmp_path / "sgdet", settings | {"MODEL.TASK": "sgdet"})
    assert_refused(capsys, status, "zoo.pkl", "table")


@pytest.mark.parametrize(
    "modify_weights",
    [
        lambda weights: weights.pop("backbone.fpn_output3.bias"),
        lambda weights: weights.update({"backbone.fpn_output3.bias2": torch.ones(1)}),
        lambda weights: weights.update({"backbone.fpn_output3.bias": torch.ones(1)}),
        lambda weights: weights["backbone.fpn_output3.bias"].fill_(torch.nan),
    ],
    ids=["missing", "unexpected", "shape", "nan"],
)
def test_mismatched_weights_error_names_tensor(data, tmp_path, capsys, modify_weights):
    write_zoo_weights(tmp_path / "zoo.pkl", modify_weights=modify_weights)
    status = run_train_command(
        data, tmp_path / "out", FPN | {"MODEL.WEIGHTS": tmp_path / "zoo.pkl"}
    )
    assert_refused(capsys, status, "zoo.pkl", "backbone.fpn_output3.bias")


def test_half_precision_weights_are_finite_even_if_their_sum_is_not(data, tmp_path):
    large = {"backbone.bottom_up.stem.conv1.norm.running_var": torch.full((4,), 6e4).half()}
    write_zoo_weights(tmp_path / "zoo.pkl", modify_weights=lambda weights: weights.update(large))
    assert (
        run_train_command(
            data, tmp_path / "out", FPN | NO_UPDATE | {"MODEL.WEIGHTS": tmp_path / "zoo.pkl"}
        )
        == 0
    )


@pytest.mark.parametrize(
    ("head", "source"), [("td2", ""), ("sttran", "model_final.pth"), ("frequency", "")]
)
def test_fine_tuning_to_another_vocabulary_keeps_rows_by_name(data, tmp_path, head, source):
    settings = C4 | HEADS[head] | NO_UPDATE | {"MODEL.TASK": "sgcls"}
    assert run_train_command(data, tmp_path / "old", settings | {"SEED": 1}) == 0
    other_data = write_data(tmp_path / "data", OTHER_VOCABULARY, pixels=True, train=1)
    assert (
        run_train_command(
            other_data, tmp_path / "new", settings | {"MODEL.WEIGHTS": tmp_path / "old" / source}
        )
        == 0
    )
    rows = {4: ([3, 0], [0, 2]), 5: ([3, 0, 4], [0, 2, 3]), 8: ([7, 0], [0, 2])}
    rows[16] = [12, 13, 14, 15, 0, 1, 2, 3], [0, 1, 2, 3, 8, 9, 10, 11]
    for file_name in ("head.safetensors", "detector.safetensors"):
        old, new = (read_weights(tmp_path / run / file_name) for run in ("old", "new"))
        for name in old:
            if name in ("predicate_counts", "table") or "running_" in name or "tracked" in name:
                continue  # counted from the new data
            old_rows, new_rows = (
                rows[len(old[name])] if old[name].shape != new[name].shape else (..., ...)
            )
            assert torch.equal(old[name][old_rows], new[name][new_rows]), name


def test_weights_with_selector_initialize_model_without_selector(data, tmp_path):
    assert run_train_command(data, tmp_path / "old", NO_UPDATE | {"SEED": 1}) == 0
    settings = NO_UPDATE | {"MODEL.WEIGHTS": tmp_path / "old", "MODEL.DTRANS.TOP_K": 0}
    assert run_train_command(data, tmp_path / "new", settings) == 0
    old, new = (read_weights(tmp_path / run / "head.safetensors") for run in ("old", "new"))
    assert new.keys() < old.keys()
    torch.testing.assert_close(new, {name: old[name] for name in new})


def test_eval_only_rejects_different_vocabulary(data, tmp_path, capsys):
    assert run_train_command(data, tmp_path / "model", NO_UPDATE) == 0
    renamed = msgspec.structs.replace(
        GROUPED_VOCABULARY, objects=("person", "mug", "desk", "novel")
    )
    other_data = write_data(tmp_path / "data", renamed, train=1, test=1)
    assert_refused(
        capsys, run_train_command(other_data, tmp_path / "model", {}, "--eval-only"), "vocabulary"
    )
    assert_refused(capsys, run_train_command(data, tmp_path / "empty", {}, "--eval-only"), "empty")


@pytest.mark.parametrize("name", ["weights.pth", "weights.pkl", "weights.safetensors"])
def test_loading_weights_executes_no_code(data, tmp_path, capsys, name):
    class CodeExecutingObject:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (tmp_path / name).open("wb") as file:
        (torch.save if name.endswith(".pth") else pickle.dump)(
            {"model": CodeExecutingObject()}, file
        )
    status = run_train_command(data, tmp_path / "out", C4 | {"MODEL.WEIGHTS": tmp_path / name})
    assert_refused(capsys, status, name)
    assert not (tmp_path / "ran").exists()
