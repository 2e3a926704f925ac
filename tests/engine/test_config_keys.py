"""Each Detectron2 key that is set either takes effect or is rejected."""

import pytest
import torch
from detectron2.config import get_cfg
from model_samples import C4, DETECTOR, FPN, assert_refused, run_train_command

from td2_d2 import RelationTrainer, add_td2_config, use_folder
from td2_d2.errors import InputError


def test_relation_trainer_rejects_config_without_base_defaults(data):
    cfg = get_cfg()
    add_td2_config(cfg)
    use_folder(cfg, data)
    cfg.OUTPUT_DIR = str(data.parent / "unused")
    with pytest.raises(InputError, match=r"base/defaults\.yaml"):
        RelationTrainer(cfg)


def test_optimizer_applies_detectron2_solver_keys(make_config):
    keys = {"WEIGHT_DECAY_NORM": 0.3, "BIAS_LR_FACTOR": 2, "WEIGHT_DECAY_BIAS": 0.1}
    trainer = RelationTrainer(make_config({f"SOLVER.{key}": value for key, value in keys.items()}))
    groups = trainer.optimizer.param_groups
    actual = {weight: (g["lr"], g["weight_decay"]) for g in groups for weight in g["params"]}
    norm = next(
        module for module in trainer.model.modules() if isinstance(module, torch.nn.LayerNorm)
    )
    linear = trainer.model.head.pairs.classifier
    expected = [(0.01, 0.3), (0.01, 0.05), (0.02, 0.1)]
    assert [actual[weight] for weight in (norm.weight, linear.weight, linear.bias)] == expected


@pytest.mark.parametrize(
    ("settings", "key", "value"),
    [
        *(
            (settings, *setting)
            for settings in ({}, FPN | DETECTOR)
            for setting in (
                ("SOLVER.AMP.ENABLED", True),
                ("DATALOADER.SAMPLER_TRAIN", "RepeatFactorTrainingSampler"),
                ("TEST.AUG.ENABLED", True),
                ("TEST.PRECISE_BN.ENABLED", True),
                ("MODEL.LOAD_PROPOSALS", True),
                ("SOLVER.NESTEROV", True),
                ("SOLVER.LR_SCHEDULER_NAME", "Poly"),
            )
        ),
        (C4, "INPUT.CROP.ENABLED", True),
        (C4, "INPUT.RANDOM_FLIP", "vertical"),
        (C4, "INPUT.MIN_SIZE_TRAIN", [40, 50]),
        (FPN | DETECTOR, "MODEL.MASK_ON", True),
    ],
)
def test_train_rejects_ineffective_key(data, tmp_path, capsys, settings, key, value):
    assert_refused(capsys, run_train_command(data, tmp_path, settings | {key: value}), key)
    assert [path.name for path in tmp_path.iterdir()] == ["log.txt"]
