import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import make_random_graph

from td2_d2.cli.main import main
from td2_d2.io.graphs import write_graphs
from td2_d2.io.tabular.span_table import read_spans
from td2_d2.io.video.sources import open_video
from td2_d2.io.video.writer import open_video_writer


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_graphs("two.jsonl", [make_random_graph(0, video_id="clip"), make_random_graph(1)])
    write_graphs("other.json", [make_random_graph(1)])
    write_graphs("wide.json", [replace(make_random_graph(0, video_id="clip"), width=640)])
    (tmp_path / "clip").mkdir()
    for number in range(6):
        Image.new("RGB", (320, 240)).save(f"clip/{number}.png")


def test_view_writes_every_output_without_torch(tmp_path):
    code = "import sys, td2_d2.cli.main as m; sys.exit(m.main() or 'torch' in sys.modules)"
    arguments = (
        "view two.jsonl --input clip --truth two.jsonl --html a.html --video a.mp4 --csv a.csv"
    )
    subprocess.run([sys.executable, "-c", code, *arguments.split()], check=True)
    assert len(open_video("a.mp4").read_times()) == 6
    assert '"title":"Compared"' in (tmp_path / "a.html").read_text("utf-8")
    frames = sum(row.frames[1] + 1 - row.frames[0] for row in read_spans("a.csv"))
    assert frames == len(make_random_graph(0).relation_score)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("other.json", "no output option"),
        ("other.json --video a.mp4", "--input"),
        ("other.json --truth other.json --csv a.csv", "applies only to --html"),
        ("other.json --whole --html a.html", "add --input"),
        ("other.json --csv a.csv --max-gap -1", "--max-gap is -1"),
        ("other.json --html other.json", "also an input"),
        ("two.jsonl --html a.html", "use one of the ids clip, video1"),
        ("other.json --video-id clip --html a.html", "its only video"),
        ("wide.json --input clip --html a.html", "640x240"),
        ("two.jsonl --video-id clip --truth wide.json --html a.html", "640x240"),
        ("wide.json --truth other.json --html a.html", "--truth has video 'video1'"),
        ("other.json --input clip/0.png --html a.html", "no frame 5"),
    ],
)
def test_invalid_input_exits_with_message(capsys, tmp_path, arguments, message):
    assert main(["view", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("a.*"))


@pytest.mark.parametrize(
    ("options", "count"),
    [([], 3), (["--smooth", "1"], 1), (["--max-gap", "1", "--min-length", "2"], 1)],
)
def test_smoothing_options_remove_flicker(tmp_path, options, count):
    objects = [{"id": n, "label": "cat", "box": [0, 0, 9, 9]} for n in (0, 1)]
    frames = [
        {
            "frame": frame,
            "objects": objects,
            "relations": [{"subject": 0, "predicate": "near", "object": 1, "score": score}],
        }
        for frame, score in enumerate([0.9, 0.9, 0.3, 0.9, 0.9, 0, 0, 0, 0.6, 0])
    ]
    video = {"format": "td2-scene-graph/1", "video_id": "v", "width": 9, "height": 9}
    (tmp_path / "g.json").write_text(json.dumps(video | {"frames": frames}))
    command = ["view", str(tmp_path / "g.json"), "--csv", str(tmp_path / "s.csv")]
    assert main([*command, "--min-score", "0.5", *options]) == 0
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 1 + count


def write_graph_at_frames(path, frames):
    graph = make_random_graph(0, frames=len(frames), video_id="long")
    write_graphs(path, [replace(graph, frames=np.array(frames), fps=5.0)])


@pytest.fixture(params=["long.mp4", "long"])
def long_input(request, tmp_path):
    """Write 40 frames at 5 fps, each with a gray level of 6 times its number."""
    (tmp_path / "long").mkdir()
    with open_video_writer("long.mp4", 5) as writer:
        for number in range(40):
            writer.write(image := np.full((240, 320, 3), 6 * number, np.uint8))
            Image.fromarray(image).save(f"long/{number}.png")
    return request.param


@pytest.mark.parametrize(
    "frames, options, drawn",
    [
        ([20, 21, 22], "", range(19, 24)),
        ([20], "", range(19, 22)),
        ([10, 14, 18], "", range(6, 23)),
        ([3, 4, 5], "", range(7)),
        (range(2, 38, 3), "", range(40)),
        ([20, 21, 22], "--truth labels.json", range(19, 32)),
        ([20, 21, 22], "--whole", range(40)),
    ],
)
def test_only_covered_frames_are_drawn(tmp_path, capsys, long_input, frames, options, drawn):
    write_graph_at_frames("late.json", frames)
    write_graph_at_frames("labels.json", range(22, 31))
    arguments = f"view late.json --input {long_input} --video a.mp4 --html a.html {options}"
    assert main(arguments.split()) == 0
    assert [round(f.image[-1, -1].mean() / 6) for f in open_video("a.mp4").iter_frames()] == list(
        drawn
    )
    page = (tmp_path / "a.html").read_text("utf-8")
    assert f'"start":{drawn[0] / 5},' in page
    assert ("--whole" in capsys.readouterr().out) == (len(drawn) < 40)


@pytest.mark.parametrize("frames", [[30, 31, 40], [60, 61]])
@pytest.mark.parametrize("output", ["--video a.mp4", "--html a.html"])
def test_frames_missing_from_video_are_rejected(tmp_path, capsys, long_input, frames, output):
    write_graph_at_frames("late.json", frames)
    assert main(f"view late.json --input {long_input} {output}".split()) == 2
    assert "only 0 to 39" in capsys.readouterr().err and not list(tmp_path.glob("a.*"))
