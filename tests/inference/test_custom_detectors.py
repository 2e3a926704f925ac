"""Function detectors, open-vocabulary detectors and their score thresholds."""

import string
from pathlib import Path

import pytest
import torch
from footage_samples import (
    PERSON_BOX,
    PHONE_BOX,
    draw_sample_frame,
    get_label_triplets,
    run_predict_command,
    write_clip,
)
from model_samples import assert_refused
from PIL import Image

from td2_d2 import VideoPredictor, read_graphs
from td2_d2.config import get_detector_profile
from td2_d2.errors import InputError
from td2_d2.inference.detection.hub import load_hub_detector
from td2_d2.inference.detection.open_vocabulary import OpenVocabularyDetector

CLASSES = ["person", "travel_mug", "cup"]
TINY_CONFIG = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def test_function_detector_works_from_python_and_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    result = [PERSON_BOX, PHONE_BOX], [0.9, 0.8], ["Person", "mobile phone"]
    graph = VideoPredictor(detector=lambda _: (torch.tensor(result[0]), *result[1:]))(
        write_clip("a.mp4")
    )
    assert ("person", "hold", "cell phone") in get_label_triplets(graph)
    Path("custom.py").write_text(f"def detect(image):\n    image[:] = 0\n    return {result}")
    assert run_predict_command("a.mp4", "--detector", "custom.py:detect", "--output", "g.json") == 0
    assert read_graphs("g.json")[0].relation_score.tolist() == graph.relation_score.tolist()
    status = run_predict_command("a.mp4", "--detector", "custom.py:other", "--output", "g.json")
    assert_refused(capsys, status, "no function other")
    assert not len(VideoPredictor(detector=lambda _: ([], [], []))([draw_sample_frame()]).boxes)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, r"expected \(boxes, scores, names\).*got None"),
        (([PERSON_BOX], [0.9, 0.8], ["person"]), "N scores"),
        (([PERSON_BOX], [0.9], [0]), "in words"),
        (([PERSON_BOX], [90], ["person"]), "from 0 to 1"),
        (([[50, 50, 20, 20]], [0.9], ["person"]), "x1, y1, x2, y2"),
        (([[0.1, 0.1, 0.5, 0.9]], [0.9], ["person"]), "pixels"),
    ],
)
def test_invalid_function_detector_result_is_rejected(result, message):
    with pytest.raises(InputError, match=message):
        VideoPredictor(detector=lambda _: result)([draw_sample_frame()])


def summarize_prediction(phone_box, phone_score):
    """Return the number of reported boxes and whether any relation is reported."""
    detections = [PERSON_BOX, phone_box], [0.99, phone_score], ["person", "cell phone"]
    graph = VideoPredictor(detector=lambda _: detections)([draw_sample_frame()])
    return len(graph.boxes), len(graph.relation_score) > 0


def test_low_confidence_object_is_reported_only_in_relation():
    distant_box = [140, 100, 150, 116]
    assert summarize_prediction(PHONE_BOX, 0.3) == (2, True)
    assert (
        summarize_prediction(distant_box, 0.3) == summarize_prediction(PHONE_BOX, 0.1) == (1, False)
    )
    assert summarize_prediction(distant_box, 0.9) == (2, False)


def test_score_thresholds_default_by_detector_type(tmp_path):
    def get_thresholds(detector=None, *overrides):
        profile = get_detector_profile(VideoPredictor(None, overrides, detector).cfg)
        return profile.min_score, profile.sure_score

    (tmp_path / "config.json").write_text('{"model_type": "detr"}')
    assert get_thresholds() == get_thresholds(tmp_path) == (0.15, 0.9)
    assert (
        get_thresholds("google/owlv2-base-patch16-ensemble")[1]
        < get_thresholds("PekingU/rtdetr_r18vd")[1]
        < 0.9
    )
    assert get_thresholds(None, "MODEL.DETECTOR.MIN_SCORE", 0.5) == (0.5, 0.5)
    assert get_thresholds(None, "MODEL.DETECTOR.SURE_SCORE", 0.5) == (0.15, 0.5)


def build_owlv2(transformers):
    letters = [letter + suffix for letter in string.ascii_lowercase for suffix in ("", "</w>")]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        {token: i for i, token in enumerate(tokens)}, [], pad_token="!"
    )
    text = TINY_CONFIG | {"vocab_size": len(tokens), "max_position_embeddings": 32}
    vision = TINY_CONFIG | {"image_size": 64, "patch_size": 16}
    config = transformers.Owlv2Config(text_config=text, vision_config=vision, projection_dim=16)
    image_processor = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    return transformers.Owlv2Processor(
        image_processor, tokenizer
    ), transformers.Owlv2ForObjectDetection(config)


def build_grounding_dino(transformers):
    """Return a processor and model, with the special token and period ids the model hard-codes."""
    vocabulary = {f"[unused{i}]": i for i in range(1030)}
    names = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: "."}
    names |= {200: "person", 201: "travel", 202: "mug", 203: "cup"}
    vocabulary = {names.get(i, token): i for token, i in vocabulary.items()}
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1, 1], num_heads=[1, 1], out_indices=[1, 2]
    )
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone,
        text_config=TINY_CONFIG | {"vocab_size": 1030},
        d_model=32,
        num_queries=6,
        num_feature_levels=2,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
    )
    image_processor = transformers.GroundingDinoImageProcessor(
        size={"shortest_edge": 60, "longest_edge": 80}
    )
    processor = transformers.GroundingDinoProcessor(
        image_processor, transformers.BertTokenizer(vocabulary)
    )
    return processor, transformers.GroundingDinoForObjectDetection(config)


@pytest.mark.parametrize("build_detector", [build_owlv2, build_grounding_dino])
def test_open_vocabulary_detector_matches_transformers(build_detector, tmp_path):
    """Compare the outputs of narrow networks with random weights."""
    torch.manual_seed(0)
    processor, net = build_detector(pytest.importorskip("transformers"))
    processor.save_pretrained(tmp_path)
    net.eval().save_pretrained(tmp_path)
    detector = OpenVocabularyDetector(*load_hub_detector(str(tmp_path)), CLASSES, -1, "cpu")
    ((boxes, scores, labels),) = detector([draw_sample_frame()])

    names = [name.replace("_", " ") for name in CLASSES]
    text = (
        [[f"a photo of a {name}" for name in names]]
        if build_detector is build_owlv2
        else "person. travel mug. cup."
    )
    options = {"padding": "max_length", "max_length": 32} if build_detector is build_owlv2 else {}
    image = Image.fromarray(draw_sample_frame()[..., ::-1])
    with torch.no_grad():
        outputs = net(**processor(images=image, text=text, return_tensors="pt", **options))
    if build_detector is build_grounding_dino:  # the tokens of the three classes
        outputs.logits = torch.stack(
            [outputs.logits[..., indices].amax(2) for indices in ([1], [3, 4], [6])], 2
        )
    (expected,) = processor.image_processor.post_process_object_detection(outputs, -1, [(120, 160)])
    torch.testing.assert_close(
        [boxes, scores, labels], [expected[k] for k in ("boxes", "scores", "labels")]
    )

    predictor = VideoPredictor(detector=tmp_path, objects=["mug"])  # a synonym of a known class
    assert predictor.detector.classes == (*predictor.vocabulary.objects, "mug")
    assert predictor.pipeline.object_finder.naming_classes is None
    assert predictor([draw_sample_frame()]).labels == predictor.detector.classes
