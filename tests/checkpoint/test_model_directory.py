"""Loading a model directory, which is untrusted input."""

import shutil

import pytest
import yaml
from model_samples import C4, assert_refused, run_train_command

from td2_d2.checkpoint.model_directory import read_config
from td2_d2.cli.main import main
from td2_d2.config.loading import read_settings


@pytest.fixture(scope="module")
def model_directory(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    assert (
        run_train_command(data, directory, C4 | {"MODEL.TASK": "sgdet", "SOLVER.MAX_ITER": 1}) == 0
    )
    return directory


def copy_with_config_line(model_directory, tmp_path, line):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    settings = read_settings(directory / "config.yaml")
    other_settings = {
        key: value for key, value in settings.items() if f"\n{key}:" not in f"\n{line}"
    }
    (directory / "config.yaml").write_text(yaml.safe_dump(other_settings) + line + "\n")
    return directory


def run_predict(data, directory):
    video, output = data / "videos/video0", directory.parent / "graph.json"
    return main(["predict", str(video), "--model", str(directory), "--output", str(output)])


def test_local_paths_are_neither_stored_nor_loaded(model_directory, data, tmp_path):
    assert str(model_directory.parent) not in (model_directory / "config.yaml").read_text()
    directory = copy_with_config_line(
        model_directory,
        tmp_path,
        "CACHE.DIR: elsewhere\nOUTPUT_DIR: elsewhere\nMODEL.WEIGHTS: elsewhere",
    )
    assert "elsewhere" not in read_config(directory).dump()
    assert run_predict(data, directory) == 0


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("_BASE_: ../other.yaml", "_BASE_"),
        ("SEED: !!python/object/apply:os.getpid []", "YAML"),
        ("MODEL.DETECTOR.NAME: ../other", "MODEL.DETECTOR.NAME"),
        ("MODEL.DETECTOR.NAME: {model_directory}", "MODEL.DETECTOR.NAME"),
        ("MODEL.META_ARCHITECTURE: os.system", "os.system"),
        ("MODEL.DTRANS.WIDTH: 16", "head.safetensors"),
        ("MODEL.DTRANS.WIDTH: 60000\nMODEL.DTRANS.SPATIAL_LAYERS: 60", "weights"),
        ("MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION: 100000", "POOLER_RESOLUTION"),
        ("MODEL.DTRANS.TEMPORAL_LAYERS: 1000000000", "TEMPORAL_LAYERS"),
        ("MODEL.DTRANS.TOP_K: 1000000000", "TOP_K"),
        ("MODEL.DTRANS.RADIUS: 1000000000", "RADIUS"),
        ("INPUT.MIN_SIZE_TEST: 1000000", "MIN_SIZE_TEST"),
    ],
)
def test_config_with_code_external_path_or_excessive_size_is_rejected(
    model_directory, data, tmp_path, capsys, line, phrase
):
    directory = copy_with_config_line(
        model_directory, tmp_path, line.format(model_directory=model_directory)
    )
    assert_refused(capsys, run_predict(data, directory), phrase)


@pytest.mark.parametrize(
    "info", ['{"format": "td2-model/2"}', '{"thresholds": [0.5]}', '{"frame_gap": 0}', "{"]
)
def test_invalid_model_json_is_rejected(model_directory, data, tmp_path, capsys, info):
    directory = copy_with_config_line(model_directory, tmp_path, "")
    (directory / "model.json").write_text(info)
    assert_refused(capsys, run_predict(data, directory), "model.json")
