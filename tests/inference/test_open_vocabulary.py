"""``--relations`` and ``--objects``, with a color-based stub model and with SigLIP 2."""

from pathlib import Path

import numpy as np
import pytest
from footage_samples import (
    PERSON_BOX,
    PHONE_BOX,
    ColorDetector,
    get_label_triplets,
    run_predict_command,
    write_clip,
)
from model_samples import assert_refused
from words_samples import (
    EMBEDDING_INDICES,
    GREEN,
    YELLOW,
    load_real_image_text_model,
    patch_image_text_model,
)

from td2_d2 import VideoPredictor, read_graphs
from td2_d2.errors import InputError
from td2_d2.inference import pipeline
from td2_d2.inference.open_vocabulary import classes
from td2_d2.inference.open_vocabulary.classes import parse_names
from td2_d2.io.video.writer import open_video_writer
from td2_d2.modeling.pair_prompts import PairPromptScorer, is_likely_verb_object
from td2_d2.structures import list_spans

# Two overlapping pairs and one isolated person.
PERSON_BOXES = [[left, 40, left + 60, 200] for left in (10, 60, 250, 300, 540)]


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())


@pytest.fixture
def model(monkeypatch):
    return patch_image_text_model(monkeypatch)


@pytest.fixture
def no_download(monkeypatch):
    def raise_download_error(*_):
        raise InputError("the image-text model could not be fetched")

    monkeypatch.setattr(classes, "ImageTextModel", raise_download_error)


def draw_scene(*markers):
    image = np.full((240, 640, 3), 90, np.uint8)
    for left, color in markers:
        image[100:124, left : left + 24] = color
    return image


def detect_people(image):
    return PERSON_BOXES, [0.99] * 5, ["person"] * 5


def write_scenes(path, images):
    with open_video_writer(path, 10) as writer:
        for image in images:
            writer.write(image)
    return path


def write_boxes(objects, frame_count=20):
    rows = [
        [f, track_id, *fields]
        for f in range(frame_count)
        for track_id, fields in enumerate(objects)
    ]
    lines = [",".join(map(str, [*row[:3], *row[3]])) for row in rows]
    Path("t.csv").write_text("\n".join(["frame,id,label,x1,y1,x2,y2", *lines]))
    return "t.csv"


def test_relation_is_assigned_to_matching_pair_and_interval(model):
    images = [draw_scene((290, GREEN))] * 40 + [draw_scene()] * 40 + [draw_scene((50, YELLOW))] * 40
    predictor = VideoPredictor(
        detector=detect_people, relations=["Hug", "kiss", "shake hands with"]
    )
    graph = predictor(write_scenes("a.mp4", images))
    assert graph.predicates == ("Hug", "kiss", "shake_hands_with")
    spans = {(s.subject, s.predicate, s.object): s for s in list_spans(graph)}
    assert spans.keys() == {(2, "Hug", 3), (3, "Hug", 2), (0, "kiss", 1), (1, "kiss", 0)}
    hug, kiss = spans[2, "Hug", 3], spans[0, "kiss", 1]
    seconds = hug.start_seconds, hug.end_seconds, kiss.start_seconds, kiss.end_seconds
    assert seconds == pytest.approx((0, 4, 8, 12), abs=0.6)
    assert model.crop_count == 2 + 2  # once per pair, and again when its crop changes


def test_low_confidence_pair_is_encoded_in_image_but_not_in_video(model):
    def detect_pair(image):
        return PERSON_BOXES[2:4], [0.99, 0.25], ["person"] * 2

    predictor = VideoPredictor(detector=detect_pair, relations="hug")
    image = draw_scene((290, GREEN))
    assert predictor([image] * 3, fps=5, all_scores=True).relation_score.max() < 0.01
    assert predictor([image], all_scores=True).relation_score.min() > 0.5


def test_thresholds_follow_requested_relations(no_download):
    assert VideoPredictor(relations="hug, hold").thresholds == [0.6, 0.45]
    assert VideoPredictor(None, ["MODEL.THRESHOLDS", "[0.7]"], relations="hug").thresholds == [0.7]


def test_third_person_in_crop_is_not_related(model):
    detections = [*PERSON_BOXES[:2], [125, 60, 175, 180]], [0.99, 0.99, 0.97], ["person"] * 3
    graph = VideoPredictor(detector=lambda _: detections, relations="hug")(
        [draw_scene((62, GREEN))]
    )
    assert model.crop_count == 2
    assert {(s.subject, s.object) for s in list_spans(graph)} == {(0, 1), (1, 0)}


@pytest.mark.parametrize(
    ("relation", "widths", "expected"),
    [
        ("push", (90, 60), {(0, 1)}),
        ("push", (60, 90), {(1, 0)}),
        ("Push someone", (60, 90), {(1, 0)}),
        ("push", (60, 63), {(0, 1), (1, 0)}),  # similar sizes: direction is ambiguous
        ("hug", (90, 60), {(0, 1), (1, 0)}),
    ],
)
def test_subject_is_the_larger_person_for_directed_relations(model, relation, widths, expected):
    detections = [[100 - widths[0], 40, 100, 200], [90, 40, 90 + widths[1], 200]], [0.99, 0.98]
    predictor = VideoPredictor(detector=lambda _: (*detections, ["person"] * 2), relations=relation)
    spans = list_spans(predictor([draw_scene((85, GREEN))] * 5, fps=5))
    assert {(span.subject, span.object) for span in spans} == expected


def test_relation_does_not_compete_with_equivalent_neutral_prompt(model, monkeypatch):
    monkeypatch.setitem(EMBEDDING_INDICES, "talk to", 1)
    predictor = VideoPredictor(detector=detect_people, relations="talk to")
    assert get_label_triplets(predictor([draw_scene((290, GREEN))])) == {
        ("person", "talk_to", "person")
    }


@pytest.mark.parametrize("person_relation", ["push someone", "talk to"])
def test_person_only_relation_scores_zero_for_objects(model, person_relation):
    detections = [PERSON_BOX, PHONE_BOX], [0.99, 0.99], ["person", "cell phone"]
    image = np.full((480, 640, 3), GREEN, np.uint8)
    graphs = [
        VideoPredictor(detector=lambda _: detections, relations=name)([image], all_scores=True)
        for name in ("push", person_relation)
    ]
    assert graphs[0].relation_score.max() > 0.01 and graphs[1].relation_score.max() == 0


def test_plausibility_scales_only_unknown_predicates(model, monkeypatch):
    def predict_scores(plausibility):
        monkeypatch.setattr(
            PairPromptScorer, "compute_plausibility", lambda *_: np.full(2, plausibility)
        )
        detections = [PERSON_BOX, PHONE_BOX], [0.99, 0.99], ["person", "cell phone"]
        predictor = VideoPredictor(detector=lambda _: detections, relations="hold, push")
        graph = predictor([np.full((480, 640, 3), GREEN, np.uint8)], all_scores=True)
        return graph.relation_score[np.argsort(graph.relation_predicate)]

    (hold, push), (penalized_hold, penalized_push) = predict_scores(0.0), predict_scores(-30.0)
    assert hold == penalized_hold and penalized_push < push / 1000


def test_box_size_predicts_subject_of_hold_on_vcoco(shared):
    correct_count = incorrect_count = 0
    for graph in read_graphs(shared / "data/vcoco/test.jsonl.gz"):
        is_person = np.array(graph.labels)[graph.object_label] == "person"
        is_hold = np.array(graph.predicates)[graph.relation_predicate] == "hold"
        pairs = set(zip(graph.relation_subject[is_hold], graph.relation_object[is_hold]))
        for subject, target in pairs:
            if is_person[target] and (target, subject) not in pairs:
                correct_count += is_likely_verb_object(graph.boxes[target], graph.boxes[subject])
                incorrect_count += is_likely_verb_object(graph.boxes[subject], graph.boxes[target])
    assert (correct_count, incorrect_count) == (29, 7)


def test_empty_scene_yields_no_relations(model):
    assert not get_label_triplets(
        VideoPredictor(detector=detect_people, relations="hug, kiss")([draw_scene()] * 3)
    )


def test_known_predicate_keeps_scores_without_download(no_download):
    clip = write_clip("clip.mp4")
    full_graph = VideoPredictor()(clip, all_scores=True)
    graph = VideoPredictor(relations=["Talk on phone"])(clip, all_scores=True)
    assert graph.predicates == ("Talk_on_phone",)
    is_requested = full_graph.relation_predicate == full_graph.predicates.index("talk_on_phone")
    assert graph.relation_score.tolist() == full_graph.relation_score[is_requested].tolist()
    assert (
        run_predict_command(
            clip, "--relations", "hold", "--objects", "cell phone", "--output", "g.json"
        )
        == 0
    )
    assert get_label_triplets(read_graphs("g.json")[0]) == {("person", "hold", "cell phone")}


@pytest.mark.parametrize("inflected", ["holding", "Holds", "is holding"])
def test_inflected_predicate_matches_base_form(no_download, inflected):
    clip = write_clip("clip.mp4")
    graph, expected = (VideoPredictor(relations=name)(clip) for name in (inflected, "hold"))
    assert graph.predicates == (inflected.replace(" ", "_"),) and len(graph.relation_score)
    assert graph.relation_score.tolist() == expected.relation_score.tolist()


def test_missing_image_text_model_is_reported_once(no_download, capsys):
    status = run_predict_command(
        write_clip("a.mp4"), write_clip("b.mp4"), "--relations", "hug", "--output", "g.jsonl"
    )
    assert status == 2 and capsys.readouterr().err.count("could not be fetched") == 1


def test_open_vocabulary_relations_accept_input_boxes_but_require_video(model, capsys):
    video = write_scenes("a.mp4", [draw_scene((50, GREEN))] * 20)
    boxes = write_boxes([("man", box) for box in PERSON_BOXES])
    assert (
        run_predict_command(video, "--boxes", boxes, "--relations", "hug", "--output", "g.json")
        == 0
    )
    (graph,) = read_graphs("g.json")
    assert {(span.subject, span.object) for span in list_spans(graph)} == {(0, 1), (1, 0)}
    assert_refused(
        capsys, run_predict_command("g.json", "--relations", "hug", "--output", "h.json"), "pixels"
    )


def test_resumed_run_does_not_reencode_crops(model, monkeypatch):
    Path("custom.py").write_text(f"def detect(image):\n    return {detect_people(None)}")
    images = [draw_scene((280 + number // 10, GREEN)) for number in range(200)]
    command = write_scenes("a.mp4", images), "--detector", "custom.py:detect"
    command += "--relations", "hug"
    assert run_predict_command(*command, "--output", "expected.json") == 0
    expected_crop_count, embed_images, model.crop_count = model.crop_count, model.embed_images, 0

    def embed_until_interrupt(images):
        if model.crop_count > expected_crop_count / 2:
            raise KeyboardInterrupt
        return embed_images(images)

    with monkeypatch.context() as patch:
        patch.setattr(model, "embed_images", embed_until_interrupt)
        assert run_predict_command(*command, "--output", "g.json") == 130
    assert run_predict_command(*command, "--output", "g.json", "--resume") == 0
    assert Path("g.json").read_bytes() == Path("expected.json").read_bytes()
    assert model.crop_count == expected_crop_count


def detect_objects(image):
    boxes = [PERSON_BOXES[0], [48, 98, 76, 126], [288, 98, 316, 126], [400, 98, 428, 126]]
    return boxes, [0.99, 0.3, 0.3, 0.99], ["person", "book", "gadget", "cup"]


def test_track_label_is_best_matching_prompt(model):
    images = [draw_scene((290, YELLOW))] * 2 + [draw_scene((50, GREEN), (290, YELLOW))] * 40
    graph = VideoPredictor(detector=detect_objects, objects=["Box", "hard helmet"])(images)
    labeled_boxes = set(zip(graph.boxes[:, 0].tolist(), np.array(graph.labels)[graph.object_label]))
    assert labeled_boxes == {(10, "person"), (48, "Box"), (288, "hard_helmet"), (400, "cup")}
    assert model.crop_count == 3 * 4  # each non-person object after 0, 2, 8 and 26 frames


def test_unknown_class_uses_proxy_class_and_keeps_label(model):
    clip, predictor = write_clip("clip.mp4"), VideoPredictor()
    known_graph, unknown_graph = (
        predictor(clip, write_boxes([(first, PERSON_BOX), (second, PHONE_BOX)]), all_scores=True)
        for first, second in (("person", "suitcase"), ("worker", "crate"))
    )
    assert {unknown_graph.labels[label] for label in unknown_graph.object_label} == {
        "worker",
        "crate",
    }
    assert (
        len(known_graph.relation_score)
        and unknown_graph.relation_score.tolist() == known_graph.relation_score.tolist()
    )


def test_unknown_class_is_dropped_and_logged_without_model(no_download, caplog):
    graph = VideoPredictor()(
        write_clip("a.mp4"), write_boxes([("person", PERSON_BOX), ("box", PHONE_BOX)])
    )
    assert {graph.labels[label] for label in graph.object_label} == {"person"}
    assert "box (20x)" in caplog.text and "could not be fetched" in caplog.text


def test_requested_names_are_normalized_and_validated():
    assert parse_names(" hug,, Shake  hands with;HUG, ", "--relations") == [
        "hug",
        "Shake_hands_with",
    ]
    for invalid in ("", " , ", ["x" * 81], list(map(str, range(101))), [3]):
        with pytest.raises(InputError, match="--relations"):
            VideoPredictor(relations=invalid)


def test_siglip_selects_proxy_classes_and_relations(shared, monkeypatch):
    model = load_real_image_text_model()
    monkeypatch.undo()  # restore the real detector
    monkeypatch.setattr(classes, "ImageTextModel", lambda *_: model)
    predictor = VideoPredictor(relations="hug, kiss, high five, shake hands with")
    proxy_labels = predictor.pipeline.words.find_proxy_labels(["stool", "worker", "scooter", "mug"])
    names = [predictor.vocabulary.objects[label] for label in proxy_labels]
    assert names == ["chair", "person", "motorcycle", "cup"]
    scorer = PairPromptScorer(model, ["ride", "eat", "read"])
    plausibilities = np.array(
        [scorer.compute_plausibility(class_name) for class_name in ("horse", "pizza", "newspaper")]
    )
    assert plausibilities.argmax(0).tolist() == plausibilities.argmax(1).tolist() == [0, 1, 2]
    image_directory = shared / "data/action_photos/videos"
    assert get_label_triplets(predictor(image_directory / "4fcce7ef40.jpg")) == {
        ("person", "hug", "person")
    }
    assert not get_label_triplets(predictor(image_directory / "0010a90f56.jpg"))
