import re
import struct
from dataclasses import replace

import numpy as np
import pytest
from dataset_samples import make_object_annotation, write_action_genome, write_annotation
from samples import GROUPED_VOCABULARY, make_random_graph

from td2_d2.cli.main import main
from td2_d2.io.graphs import write_graphs
from td2_d2.io.video.images import read_image
from td2_d2.io.video.sources import open_video
from td2_d2.io.video.writer import open_video_writer
from td2_d2.utils.file_io import write_json

FRAME_NUMBERS = (1, 12, 30)


def write_numbered_video(path, height=48):
    """Write a video in which the frame with official number n has gray level 8 * n."""
    with open_video_writer(path, 10) as writer:
        for number in range(1, 31):
            writer.write(np.full((height, 64, 3), 8 * number, np.uint8))


def read_frame_numbers(directory):
    return {path.name: round(read_image(path).mean() / 8) for path in directory.iterdir()}


@pytest.fixture
def action_genome_root(tmp_path):
    videos = {
        name: {number: [make_object_annotation()] for number in FRAME_NUMBERS}
        for name in ("A.mp4", "B.mp4")
    }
    root = write_action_genome(tmp_path / "action_genome", videos, test=["B.mp4"])
    for name in videos:
        write_numbered_video(root / "videos" / name)
    return root


def test_action_genome_numbering_ignores_edit_list(action_genome_root, monkeypatch, capsys):
    edited = action_genome_root / "videos/B.mp4"
    data = bytearray(edited.read_bytes())
    struct.pack_into(">II", data, data.index(b"elst") + 12, 1000, 45_000)  # show 0.5 s to 1.5 s
    edited.write_bytes(data)
    assert len(open_video(edited).read_times()) < 30
    monkeypatch.setenv("DETECTRON2_DATASETS", str(action_genome_root.parent))
    assert main(["prepare", "action_genome", "--workers", "2"]) == 0
    for name in ("A.mp4", "B.mp4"):
        assert read_frame_numbers(action_genome_root / "frames" / name) == {
            f"{n:06d}.png": n for n in FRAME_NUMBERS
        }
    assert re.search(r"test +1 +1,750 +3 +56,880", capsys.readouterr().out)
    assert (
        np.ptp(read_image(action_genome_root / "sample.jpg").astype(int), axis=2).max() > 50
    )  # colored boxes


def test_second_run_writes_only_missing_frames(action_genome_root, capsys):
    assert main(["prepare", "action_genome", str(action_genome_root)]) == 0
    (action_genome_root / "frames/A.mp4/000012.png").unlink()
    (action_genome_root / "videos/B.mp4").unlink()
    assert main(["prepare", "action_genome", str(action_genome_root)]) == 0
    assert "Wrote 1 new" in capsys.readouterr().out
    assert read_frame_numbers(action_genome_root / "frames/A.mp4")["000012.png"] == 12


@pytest.mark.parametrize(
    "corrupt_video, message",
    [
        (lambda path: path.unlink(), "A.mp4: missing"),
        (lambda path: path.write_bytes(b"<html>"), "A.mp4: "),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "A.mp4: "),
        (lambda path: write_numbered_video(path, height=96), "A.mp4: it is 64x96"),
    ],
)
def test_invalid_video_is_reported_and_others_are_extracted(
    action_genome_root, capsys, corrupt_video, message
):
    corrupt_video(action_genome_root / "videos/A.mp4")
    assert main(["prepare", "action_genome", str(action_genome_root)]) == 2
    output = capsys.readouterr()
    assert message in output.out and "1 of 2 videos" in output.err
    assert len(read_frame_numbers(action_genome_root / "frames/B.mp4")) == 3


def test_vidvrd_prints_statistics(tmp_path, capsys):
    tracks = [("dog", 0, 60), ("cat", 0, 60)]
    write_annotation(tmp_path / "train/a.json", tracks, [(0, "chase", 1, 0, 45)])
    assert main(["prepare", "vidvrd", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert re.search(r"train +1 +3 +2 +4 +4 +2\n", output) and "test is missing" in output


def test_directory_check_reports_unlearnable_relations(tmp_path, capsys):
    graph = make_random_graph(0, frames=1, presence=1).select_relations(np.array([0]))
    graph = replace(graph, relation_subject=np.array([2]))  # not the person
    write_graphs(tmp_path / "train.json", [graph])
    write_json(tmp_path / "vocabulary.json", GROUPED_VOCABULARY)
    assert main(["prepare", "folder", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "1 relations lie outside the candidate pairs" in output
    assert re.search("no example of .*wiping", output) and "boxes-only" in output


def test_prepared_labels_pass_directory_check(tmp_path, capsys):
    write_numbered_video(tmp_path / "videos/a.mp4")
    graph = make_random_graph(0, frames=30, objects=2, video_id="a.mp4", presence=1)
    write_graphs(
        tmp_path / "tracks/a.json", [replace(graph, width=64, height=48, boxes=graph.boxes / 5)]
    )
    (tmp_path / "relations.csv").write_text(
        f"video,subject,predicate,object,start,end\na.mp4,person,holding,{GROUPED_VOCABULARY.objects[graph.object_label[1]]},1,2\n"
    )
    assert main(["prepare", "labels", str(tmp_path), "--output", str(tmp_path / "out")]) == 0
    assert main(["prepare", "folder", str(tmp_path / "out")]) == 0
    assert re.search(r"train: holding 1[01]\n", capsys.readouterr().out)
