"""``td2 train --eval-only`` scores the model that users would run."""

from dataclasses import replace

import numpy as np
from footage_samples import PERSON_BOX, PHONE_BOX, ColorDetector, write_clip
from model_samples import CONFIG, read_run_results, run_train_command

from td2_d2 import VideoPredictor, read_graphs, write_graphs
from td2_d2.cli.main import main
from td2_d2.inference import pipeline


def test_eval_only_matches_predict_with_named_detector(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())
    predictor, video = VideoPredictor(), write_clip(tmp_path / "videos/clip.mp4")
    predicted, labels = predictor(video, all_scores=True), predictor(video)
    truth = replace(labels, boxes=np.tile([PERSON_BOX, PHONE_BOX], (10, 1)).astype(float))
    write_graphs(tmp_path / "test.json", [truth])
    write_graphs(tmp_path / "train.json", [replace(truth, video_id="other")])
    command = ["train", "--config-file", "starter/td2_boxes.yaml", "--data", str(tmp_path)]
    settings = ["MODEL.WEIGHTS", "starter", "TEST.TASK", "sgdet"]
    settings += ["OUTPUT_DIR", str(tmp_path / "out")]
    assert main([*command, "--eval-only", *settings]) == 0
    write_graphs(tmp_path / "predicted.json", [predicted])
    (tested,) = read_graphs(tmp_path / "out/inference/test/predictions.jsonl.gz")
    np.testing.assert_equal(vars(tested), vars(read_graphs(tmp_path / "predicted.json")[0]))
    assert read_run_results(tmp_path / "out")["no_constraint"]["R@20"] == 100


def test_eval_only_uses_trained_settings_unless_overridden(data, tmp_path, no_gpu):
    assert run_train_command(data, tmp_path, {"MODEL.RTRANS.HEADS": 8, "INPUT.WINDOW": 2}) == 0
    before = (predictions_path := tmp_path / "inference/test/predictions.jsonl.gz").read_bytes()
    command = ["train", "--config-file", CONFIG, "--data", str(data), "--eval-only"]
    assert main([*command, "OUTPUT_DIR", str(tmp_path)]) == 0
    assert predictions_path.read_bytes() == before
    assert main([*command, "OUTPUT_DIR", str(tmp_path), "INPUT.WINDOW", "4"]) == 0
    assert predictions_path.read_bytes() != before
