import os
import subprocess
import sys

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from model_samples import C4, assert_refused, make_tiny_config, run_train_command, write_data

from td2_d2.cli.main import main
from td2_d2.config import add_td2_config, load_config, set_vocabulary
from td2_d2.config.loading import PACKAGED_CONFIG_DIR, create_default_config
from td2_d2.errors import InputError
from td2_d2.inference.detection.detectron2_models import MODEL_ZOO
from td2_d2.structures.action_genome import ACTION_GENOME

NON_MODEL_DIRECTORIES = ("base", "grids")  # partial configs, and experiment grids
MODEL_CONFIGS = [
    p
    for p in sorted(PACKAGED_CONFIG_DIR.glob("*/*.yaml"))
    if p.parent.name not in NON_MODEL_DIRECTORIES
]
NESTED_ALIASES = "".join(f"k{i + 1}: &k{i + 1} {{a: *k{i}, b: *k{i}}}\n" for i in range(40))


@pytest.mark.parametrize("path", MODEL_CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_packaged_config_builds_model(path):
    cfg = load_config(path.relative_to(PACKAGED_CONFIG_DIR), ["MODEL.DEVICE", "meta"])
    set_vocabulary(cfg, ACTION_GENOME)
    try:
        with torch.device("cpu" if cfg.MODEL.ENCODER.NAME else "meta"):  # hub models load weights
            model = build_model(cfg)
    except InputError as error:
        if "could not be fetched" not in str(error) and "pip install" not in str(error):
            raise
        pytest.skip(str(error))
    assert type(model).__name__ == cfg.MODEL.META_ARCHITECTURE


def test_load_config_accepts_bom_crlf_and_string_literals(tmp_path):
    text = "_BASE_: custom/td2_boxes.yaml\nSOLVER:\n  BASE_LR: 1e-3\n  STEPS: (10, 20)\n"
    text += "MODEL: {ANCHOR_GENERATOR: {SIZES: [8, 16.5]}}\n"
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "custom.yaml").write_text(text, encoding, newline="\r\n")
        cfg = load_config(tmp_path / "custom.yaml", ["META.ENABLED", "true", "OUTPUT_DIR", "007"])
        assert (cfg.SOLVER.BASE_LR, cfg.SOLVER.STEPS, cfg.INPUT.FRAME_STEP) == (1e-3, (10, 20), 5)
        assert cfg.MODEL.ANCHOR_GENERATOR.SIZES == [8, 16.5]
        assert cfg.META.ENABLED is True and cfg.OUTPUT_DIR == "007"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("MODEL: {DTRANS: {TOPK: 3}}", "MODEL.DTRANS.TOP_K"),
        ("SOLVER: {EPOCHS: many}", "an integer"),
        ("SOLVER: {BASE_LR: .nan}", "number"),
        ("SOLVER: {BASE_LR: 1" + "0" * 400 + "}", "BASE_LR"),
        ("SOLVER: {STEPS: [a, b]}", "STEPS"),
        ("MODEL: {PIXEL_MEAN: [1, two, 3]}", "PIXEL_MEAN"),
        ("DATASETS: {TRAIN: [[a]]}", "TRAIN"),
        ("OUTPUT_DIR: no", "quotes"),
        ("OUTPUT_DIR:", "directory"),
        ("OUTPUT_DIR: 2020-13-45", "YAML"),
        ("- a list", "mapping"),
        ("SEED: [", "YAML"),
        ("_BASE_: custom.yaml", "cycle"),
        ("SEED: !!python/object/apply:os.mkdir [ran]", "YAML"),
        ("SEED: __import__('os').mkdir('ran')", "SEED"),
        ("SEED: '{[]: 1}'", "SEED"),
        ("k0: &k0 {a: 1}\n" + NESTED_ALIASES, "values"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_config_file_is_rejected_without_side_effects(
    tmp_path, capsys, monkeypatch, text, phrase
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.yaml").write_text(text)
    assert_refused(capsys, main(["train", "--config-file", "custom.yaml"]), "custom.yaml", phrase)
    assert [path.name for path in tmp_path.iterdir()] == ["custom.yaml"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("SOLVER.EPOCH", 3),
        ("META.ENABLED", "yes please"),
        ("MODEL.TASK", "sgg"),
        ("MODEL.DEVICE", "gpu"),
        ("MODEL.META_ARCHITECTURE", "VideoNet"),
        ("MODEL.META_ARCHITECTURE", "RetinaNet"),
        ("MODEL.BACKBONE.NAME", "resnet"),
        ("MODEL.RESNETS.DEPTH", 51),
        ("MODEL.RESNETS.NORM", "batch"),
        ("MODEL.RELATION_HEAD.NAME", "TD2"),
        ("MODEL.RELATION_HEAD.UNION_CHANNELS", 1),
        ("MODEL.PIXEL_MEAN", [1.0, 2.0]),
        ("MODEL.LOSS.NAME", "AR"),
        ("MODEL.LOSS.SATURATION", 0),
        ("MODEL.DTRANS.HEADS", 3),
        ("MODEL.DTRANS.WIDTH", 0),
        ("INPUT.WINDOW", 0),
        ("INPUT.FORMAT", "rgb"),
        ("INPUT.MAX_SIZE_TEST", 0),
        ("SEED", 2**70),
        ("TEST.PROTOCOLS", []),
        ("TEST.BEST_BY", "R@10"),
    ],
)
def test_invalid_override_is_rejected_before_training(tmp_path, capsys, key, value):
    data = write_data(tmp_path / "data", pixels=True, frames=2, train=1, val=1)
    assert_refused(capsys, run_train_command(data, tmp_path / "out", C4 | {key: value}), key)
    assert not (tmp_path / "out/metrics.json").exists()


@pytest.mark.parametrize("path", MODEL_CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_load_config_matches_merge_from_file_for_packaged_config(path):
    cfg = get_cfg()
    add_td2_config(cfg)
    cfg.merge_from_file(str(path))
    assert cfg.dump() == load_config(path).dump()


def test_load_config_matches_merge_from_file_for_model_zoo():
    for path in (MODEL_ZOO / "configs").rglob("*.yaml"):
        if "retinanet" in path.name.lower():  # its anchor sizes are code, under a !!python tag
            continue
        cfg = create_default_config()
        cfg.merge_from_file(str(path))
        assert load_config(path) == cfg, path


def test_td2_ranges_do_not_apply_to_detectron2_keys():
    keys = {"MODEL.RPN.SMOOTH_L1_BETA": 1.0, "SOLVER.CLIP_GRADIENTS.NORM_TYPE": "inf"}
    cfg = make_tiny_config(keys | {"SOLVER.WEIGHT_DECAY_BIAS": 0, "SOLVER.WEIGHT_DECAY_NORM": None})
    assert (1, float("inf")) == (cfg.MODEL.RPN.SMOOTH_L1_BETA, cfg.SOLVER.CLIP_GRADIENTS.NORM_TYPE)
    assert (cfg.SOLVER.WEIGHT_DECAY_BIAS, cfg.SOLVER.WEIGHT_DECAY_NORM) == (0, None)


def test_later_base_does_not_reapply_defaults(tmp_path):
    (tmp_path / "seed.yaml").write_text("SEED: 3")
    (tmp_path / "custom.yaml").write_text("_BASE_: [seed.yaml, custom/td2_boxes.yaml]")
    assert load_config(tmp_path / "custom.yaml").SEED == 3


def test_importing_add_td2_config_registers_models_and_datasets():
    script = """
from td2_d2 import add_td2_config
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import META_ARCH_REGISTRY
assert "VideoRelationNet" in META_ARCH_REGISTRY and "vidor_val" in DatasetCatalog
metadata = MetadataCatalog.get("action_genome_test")
assert (len(metadata.thing_classes), len(metadata.predicate_classes)) == (36, 26)
assert MetadataCatalog.get("vidor_val").get("thing_classes") is None  # its labels are missing
"""
    env = os.environ | {"DETECTRON2_DATASETS": "absent"}
    subprocess.run([sys.executable, "-c", script], check=True, env=env)
