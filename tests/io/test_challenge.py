import json
import random
import re

import pytest
from evaluation_samples import build_annotation_json

from td2_d2.errors import InputError
from td2_d2.evaluation import evaluate_videos
from td2_d2.io.challenge import (
    list_annotation_files,
    read_annotation,
    read_predictions,
    write_predictions,
)


def save_json(directory, value):
    (directory / "a.json").write_text(json.dumps(value))
    return directory / "a.json"


def test_annotation_converts_to_tracks_and_spans(tmp_path):
    annotation = read_annotation(save_json(tmp_path, build_annotation_json()))
    tracks = annotation.to_tracks()
    assert len(tracks.frames) == 60 and tracks.object_id[:3].tolist() == [4, 1, 4]
    assert [tracks.labels[label] for label in tracks.object_label[:2]] == ["dog", "ball"]
    assert tracks.boxes[3].tolist() == [102, 50, 122, 80]
    (span,) = annotation.to_spans()
    assert (span.subject, span.object, span.triplet) == (4, 1, ("dog", "chase", "ball"))
    assert (span.begin, span.end, span.end_seconds) == (0, 45, 1.5)


def test_write_predictions_round_trips_in_challenge_format(tmp_path):
    relations = read_annotation(
        save_json(tmp_path, build_annotation_json(frames=2))
    ).to_tracked_relations()
    path, copy = tmp_path / "p.json", tmp_path / "copy.json"
    write_predictions(path, {"v": relations, 'empty "one"': relations.select_rows([])})
    item = {
        "triplet": ["dog", "chase", "ball"],
        "score": 1,
        "duration": [0, 2],  # clipped to the frames that have boxes
        "sub_traj": [[40, 50, 60, 80], [41, 50, 61, 80]],
        "obj_traj": [[100, 50, 120, 80], [102, 50, 122, 80]],
    }
    results = {"v": [item], 'empty "one"': []}
    assert json.loads(path.read_text()) == {"version": "VERSION 1.0", "results": results}
    write_predictions(copy, read_predictions(path))
    assert copy.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda a: a["subject/objects"][0].update(tid=1), "duplicate tid"),
        (lambda a: a["trajectories"][3][0].update(tid=9), r"trajectories\[3\]: the tid 9"),
        (lambda a: a["trajectories"][3][0].update(tid=1), "frame 3.*id comes twice"),
        (lambda a: a["trajectories"][3][0]["bbox"].update(xmax=1), "frame 3.*inverted"),
        (lambda a: a["relation_instances"][0].update(object_tid=9), r"instances\[0\]: the tid 9"),
        (
            lambda a: a["relation_instances"][0].update(end_fid=0),
            "end_fid must be greater than begin_fid",
        ),
        (lambda a: a["trajectories"].clear(), "has no box"),
        (lambda a: a.pop("width"), "width"),
    ],
)
def test_read_annotation_rejects_invalid_content(tmp_path, corrupt, message):
    annotation = build_annotation_json()
    corrupt(annotation)
    with pytest.raises(InputError, match=message):
        read_annotation(save_json(tmp_path, annotation)).to_tracked_relations()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"duration": [0, 2]}, "relation 1 .* one box for each frame"),
        ({"obj_traj": [[5, 5, 2, 2]]}, "relation 1: .* inverted"),
        ({"triplet": ["a", "b"]}, r"\[1\].triplet"),
    ],
)
def test_read_predictions_rejects_invalid_content(tmp_path, change, message):
    boxes = [[0, 0, 9, 9]]
    item = {"triplet": list("abc"), "score": 1, "duration": [0, 1]}
    item |= {"sub_traj": boxes, "obj_traj": boxes}
    with pytest.raises(InputError, match=rf"a.json: video 'v'.*{message}"):
        read_predictions(save_json(tmp_path, {"results": {"v": [item, item | change]}}))


def test_fuzzed_files_are_evaluated_or_rejected(tmp_path):
    truth, predictions = save_json(tmp_path, build_annotation_json(frames=3)), tmp_path / "p.json"
    write_predictions(predictions, {"v": read_annotation(truth).to_tracked_relations()})
    texts = {path: path.read_text() for path in (truth, predictions)}
    rng, scores = random.Random(0), []
    for _ in range(300):
        for path, text in texts.items():
            token = rng.choice(list(re.finditer(r'[\d.]+|"[^"]*"', text)))
            value = rng.choice(["0", "1", "-1", "2147483647", "1e9", "null", "[]", '""', '"x"'])
            damaged = text[: token.start()] + value + text[token.end() :]
            path.write_text(rng.choice([text, damaged]))
        try:
            relations = read_annotation(truth).to_tracked_relations()
            results = evaluate_videos({"v": relations}, read_predictions(predictions))
        except InputError:
            continue
        scores.append(results["relation_detection"]["mAP"])
    assert set(scores) == {0, 100} and len(scores) < 300


def test_annotation_search_is_recursive_and_skips_hidden_files(tmp_path):
    with pytest.raises(InputError, match="not a directory with"):
        list_annotation_files(tmp_path)
    (tmp_path / "0001").mkdir()
    for name in ("0001/a.json", "0001/._a.json", "notes.txt"):
        (tmp_path / name).touch()
    assert list_annotation_files(tmp_path) == [tmp_path / "0001/a.json"]
