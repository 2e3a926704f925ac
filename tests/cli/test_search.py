import csv
import json

import pytest

from td2_d2.cli.main import main

OBJECTS = {1: "person", 10: "person", 2: "bottle", 3: "cell_phone"}


def write_result(path, video, spans):
    """Write a three-second graph at 10 fps. A span is (subject, predicate, object, first, stop)."""
    frames = [
        {
            "frame": frame,
            "objects": [
                {"id": i, "label": name, "box": [0, 0, 9, 9]} for i, name in OBJECTS.items()
            ],
            "relations": [
                {"subject": a, "predicate": name, "object": b, "score": 0.9}
                for a, name, b, first, stop in spans
                if first <= frame < stop
            ],
        }
        for frame in range(30)
    ]
    header = {
        "format": "td2-scene-graph/1",
        "video_id": video,
        "width": 99,
        "height": 99,
        "fps": 10,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(header | {"frames": frames}))


@pytest.fixture
def run_search(tmp_path):
    first = [(1, "hold", 2, 0, 10), (1, "hold", 2, 20, 25), (10, "not_hold", 2, 0, 30)]
    write_result(tmp_path / "a.json", "=a.mp4", first)
    write_result(
        tmp_path / "day2/b.json",
        "b.mp4",
        [(10, "hold", 2, 5, 25), (1, "look_at", 10, 0, 5), (1, "hold", 3, 0, 5)],
    )
    (tmp_path / "vocabulary.json").write_text('{"objects": []}')

    def run_search(*words, status=0):
        assert (
            main(["search", str(tmp_path), *words, "--csv", str(tmp_path / "found.csv")]) == status
        )
        return list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))

    return run_search


def test_question_query_lists_matching_spans(run_search, capsys):
    matches = [
        (row["video"], row["start"], row["end"])
        for row in run_search("when did anyone hold a bottle?")
    ]
    assert matches == [
        ("'=a.mp4", "0.0000", "1.0000"),
        ("'=a.mp4", "2.0000", "2.5000"),
        ("b.mp4", "0.5000", "2.5000"),
    ]
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["person", "hold", "bottle", "3", "2", "3.5", "s"] in lines


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ([], 6),
        (["Not", "hold"], 1),
        (["person 1", "hold"], 3),
        (["phone"], 1),
        (["look"], 1),
        (["person", "person"], 1),
        (["hol"], 0),
        (["--subject", "person 10"], 2),
        (["--object", "person"], 1),
    ],
)
def test_query_matches_whole_words(run_search, words, count):
    assert len(run_search(*words)) == count


def test_corrupt_and_duplicate_results_are_reported(run_search, tmp_path, capsys):
    (tmp_path / "c.json").write_text((tmp_path / "a.json").read_text()[:500])
    assert len(run_search("hold", status=2)) == 4 and "c.json" in capsys.readouterr().err
    write_result(tmp_path / "c.json", "b.mp4", [])
    run_search("hold", status=2)
    assert "two results" in capsys.readouterr().err
