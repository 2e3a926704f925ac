"""Versions of stored configs, and the ``PIPELINE`` node that version 3 added."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from model_samples import CONFIG, assert_refused, make_tiny_config, run_train_command

from td2_d2.checkpoint.model_directory import STARTER_DIRECTORY, read_config, write_config_files
from td2_d2.cli.main import main
from td2_d2.config import flatten_config, load_config, read_settings
from td2_d2.config.migrations import CONFIG_VERSION, MIGRATIONS, upgrade_settings
from td2_d2.config.stage_settings import PipelineSettings, TrackerSettings
from td2_d2.engine.defaults import complete_config
from td2_d2.errors import InputError

RELEASE_0_1_0_MODEL = Path(__file__).resolve().parents[1] / "release_0_1_0/boxes"
# The behavior of release 0.1.0, which had none of these keys.
IMPLIED_VALUES = {
    "MODEL.LINKING.ID_SCORE": 0.0,
    "MODEL.LOSS.EXCLUSIVE_WEIGHTS": "shared",
    "MODEL.LOSS.FOCUS_GRADIENT": True,
    "META.SCHEDULE": "sparse",
    "META.SETS": "videos",
}


def get_implied_keys(cfg):
    return {key: value for key, value in flatten_config(cfg) if key in IMPLIED_VALUES}


def read_stored_settings(directory):
    return read_settings(directory / "config.yaml")


def write_stored_settings(directory, settings):
    (directory / "config.yaml").write_text(yaml.safe_dump(settings))


def write_unversioned_config(directory, cfg):
    """Write ``cfg`` without the keys that release 0.2.0 did not have."""
    write_config_files(directory, cfg)
    settings = read_stored_settings(directory)
    new_keys = [key for key in settings if key.startswith(("TD2_VERSION", "PIPELINE."))]
    write_stored_settings(directory, {k: v for k, v in settings.items() if k not in new_keys})


def complete_resumed_config(directory, settings=None):
    (directory / "last_checkpoint").touch()
    cfg = make_tiny_config({"OUTPUT_DIR": directory} | (settings or {}))
    return complete_config(cfg, training=True)


def test_migrations_cover_every_version_and_name_existing_keys():
    assert list(MIGRATIONS) == list(range(2, CONFIG_VERSION + 1))
    known_keys = dict(flatten_config(make_tiny_config())).keys()
    for migration in MIGRATIONS.values():
        assert migration.implied_values.keys() <= known_keys
        assert {change.key for change in migration.changed_defaults} <= known_keys


def test_stored_config_has_current_version(tmp_path):
    write_config_files(tmp_path, make_tiny_config())
    assert read_stored_settings(tmp_path)["TD2_VERSION"] == CONFIG_VERSION
    assert read_config(tmp_path).TD2_VERSION == CONFIG_VERSION


def test_release_0_1_0_config_gets_version_1_and_implied_values():
    assert not read_stored_settings(RELEASE_0_1_0_MODEL).keys() & {"TD2_VERSION", *IMPLIED_VALUES}
    cfg = read_config(RELEASE_0_1_0_MODEL)
    assert cfg.TD2_VERSION == 1
    assert get_implied_keys(cfg) == IMPLIED_VALUES
    assert PipelineSettings.from_config(cfg) == PipelineSettings()


def test_release_0_2_0_config_gets_version_2_and_keeps_its_values(tmp_path):
    original = make_tiny_config()
    write_unversioned_config(tmp_path, original)
    cfg = read_config(tmp_path)
    assert cfg.TD2_VERSION == 2
    assert get_implied_keys(cfg) == get_implied_keys(original) != IMPLIED_VALUES
    assert PipelineSettings.from_config(cfg) == PipelineSettings()


@pytest.mark.parametrize("settings", [{}, {"META.SETS": "pairs"}, {"TD2_VERSION": CONFIG_VERSION}])
def test_upgrade_settings_is_idempotent(settings):
    upgraded = upgrade_settings(settings)
    assert upgrade_settings(upgraded) == upgraded


def test_newer_version_is_rejected_before_its_unknown_keys(data, tmp_path, capsys):
    directory = shutil.copytree(STARTER_DIRECTORY, tmp_path / "model")
    newer_settings = {"TD2_VERSION": CONFIG_VERSION + 1, "MODEL.FUTURE_KEY": 1}
    write_stored_settings(directory, newer_settings | {"SEED": 0})
    options = ["--model", str(directory), "--output", str(tmp_path / "graphs.jsonl")]
    status = main(["predict", str(data / "test.jsonl"), *options])
    phrases = "config.yaml", f"TD2_VERSION is {CONFIG_VERSION + 1}", "upgrade td2_d2"
    assert_refused(capsys, status, *phrases)


def test_config_file_with_newer_version_is_rejected_before_its_unknown_keys(tmp_path):
    write_stored_settings(tmp_path, {"TD2_VERSION": CONFIG_VERSION + 1, "MODEL.FUTURE_KEY": 1})
    with pytest.raises(InputError, match=r"config\.yaml: TD2_VERSION .* upgrade td2_d2"):
        load_config(tmp_path / "config.yaml")


@pytest.mark.parametrize("version", [0, -1, 2.5, True, "three", None])
def test_invalid_version_is_rejected_without_upgrade_hint(version):
    with pytest.raises(InputError, match=re.escape(f"TD2_VERSION is {version!r}")) as raised:
        upgrade_settings({"TD2_VERSION": version})
    assert "upgrade" not in str(raised.value)


def test_resumed_version_1_run_keeps_its_version_and_old_defaults(tmp_path):
    directory = shutil.copytree(RELEASE_0_1_0_MODEL, tmp_path / "run")
    for _ in range(2):  # the second resume reads the config that the first one stored
        cfg = complete_resumed_config(directory)
        assert cfg.TD2_VERSION == 1
        assert get_implied_keys(cfg) == IMPLIED_VALUES
        write_config_files(directory, cfg)


def test_resumed_version_2_run_gets_no_old_defaults(tmp_path):
    write_unversioned_config(tmp_path, make_tiny_config({"META.SETS": "videos"}))
    cfg = complete_resumed_config(tmp_path)
    assert (cfg.TD2_VERSION, cfg.META.SETS) == (2, "pairs")


def test_new_run_with_old_values_is_not_resumed_as_old_run(data, tmp_path, capsys):
    assert run_train_command(data, tmp_path, IMPLIED_VALUES | {"SOLVER.MAX_ITER": 1}) == 0
    assert read_config(tmp_path).TD2_VERSION == CONFIG_VERSION
    # An old run would get its values back; a new run must repeat its overrides.
    status = run_train_command(data, tmp_path, {"SOLVER.MAX_ITER": 2}, "--resume")
    assert_refused(capsys, status, "META.SCHEDULE", "META.SETS", "MODEL.LINKING.ID_SCORE")
    assert (
        run_train_command(data, tmp_path, IMPLIED_VALUES | {"SOLVER.MAX_ITER": 2}, "--resume") == 0
    )
    assert read_config(tmp_path).TD2_VERSION == CONFIG_VERSION


def test_new_run_from_old_config_gets_current_version(tmp_path):
    cfg = make_tiny_config({"OUTPUT_DIR": tmp_path, "TD2_VERSION": 1})
    assert complete_config(cfg, training=True).TD2_VERSION == CONFIG_VERSION


def test_starter_config_needs_no_migration():
    settings = read_stored_settings(STARTER_DIRECTORY)
    assert settings["TD2_VERSION"] == CONFIG_VERSION
    assert {key: settings[key] for key in IMPLIED_VALUES} == IMPLIED_VALUES


def test_default_pipeline_node_gives_default_settings():
    assert PipelineSettings.from_config(load_config(CONFIG)) == PipelineSettings()


def test_pipeline_settings_round_trip_through_stored_config(tmp_path):
    association = replace(PipelineSettings().association, position_noise=(0.1, 0.2, 0.0, 1.0))
    expected = PipelineSettings(tracker=TrackerSettings(lookahead=7), association=association)
    cfg = make_tiny_config(dict(flatten_config(expected.to_config(), "PIPELINE.")))
    assert PipelineSettings.from_config(cfg) == expected
    write_config_files(tmp_path, cfg)
    assert PipelineSettings.from_config(read_config(tmp_path)) == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("PIPELINE.TRACKER.LOOKAHEAD", 1025),
        ("PIPELINE.TRACKER.LOOKAHEAD", -1),
        ("PIPELINE.TRACKER.LOOKAHEAD", 1.5),
        ("PIPELINE.DETECTION.SAME_CLASS_IOU", 1.5),
        ("PIPELINE.KEY_FRAMES.MAX_FRAME_SECONDS", 0),
        ("PIPELINE.NAMING.MIN_PROBABILITY", 1),
        ("PIPELINE.ASSOCIATION.MEASUREMENT_NOISE", (0.1, 0.1)),
        ("PIPELINE.ASSOCIATION.MEASUREMENT_NOISE", (0.1, 0.0, 0.1, 0.1)),
    ],
)
def test_invalid_pipeline_value_error_names_key(key, value):
    with pytest.raises(InputError, match=re.escape(key)):
        PipelineSettings.from_config(make_tiny_config({key: value}))
