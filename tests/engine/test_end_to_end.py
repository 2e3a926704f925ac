"""Models whose backbone is trained end to end."""

import numpy as np
import pytest
import torch
from detectron2.evaluation import inference_on_dataset
from detectron2.modeling import build_backbone
from model_samples import C4, DETECTOR, META
from trainer_samples import END_TO_END, run_trainer

from td2_d2 import DetectorTrainer, RelationTrainer, read_graphs
from td2_d2.errors import InputError
from td2_d2.io.serialization.weights import read_weights, write_weights


@pytest.mark.parametrize("window", [{"INPUT.WINDOW": 3}, {"INPUT.FRAME_STEP": 2}, META])
def test_windowed_inference_matches_whole_video_inference(make_config, tmp_path, window):
    cfg = make_config(END_TO_END | window)
    trainer, results = run_trainer(RelationTrainer, cfg)
    assert not any(len(record["graph"].relation_score) for record in trainer.model.seen_records)
    assert max(len(record["images"]) for record in trainer.model.seen_records) <= cfg.INPUT.WINDOW
    predictions_path = tmp_path / "out/inference/test/predictions.jsonl.gz"
    windowed_graphs = read_graphs(predictions_path)
    loader, evaluator = trainer.build_test_loader(cfg, "test"), trainer.build_evaluator(cfg, "test")
    assert inference_on_dataset(trainer.model, loader, evaluator) == results
    for first, second in zip(windowed_graphs, read_graphs(predictions_path), strict=True):
        assert np.array_equal(first.boxes, second.boxes)
        np.testing.assert_allclose(first.relation_score, second.relation_score, atol=1e-6)


@pytest.mark.parametrize("settings", [END_TO_END, C4 | DETECTOR], ids=["end to end", "detector"])
def test_resume_or_load_accepts_backbone_only_weights(make_config, tmp_path, settings):
    backbone = build_backbone(make_config(settings | {"SEED": 9})).state_dict()
    write_weights(path := tmp_path / "backbone.safetensors", backbone)
    cfg = make_config(settings | {"MODEL.WEIGHTS": path})
    trainer = (RelationTrainer if settings is END_TO_END else DetectorTrainer)(cfg)
    trainer.resume_or_load(resume=False)
    torch.testing.assert_close(dict(trainer.model.backbone.state_dict()), read_weights(path))
    write_weights(path, {"other": torch.ones(1)})
    with pytest.raises(InputError, match="none of its weights"):
        trainer.resume_or_load(resume=False)
