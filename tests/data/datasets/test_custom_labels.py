import unicodedata

import numpy as np
import pytest

from td2_d2.cli.main import main
from td2_d2.data.datasets.custom_labels import prepare_custom_labels
from td2_d2.data.datasets.data_directory import load_directory_split, load_directory_vocabulary
from td2_d2.data.datasets.span_labels import FrameTimes, label_with_spans
from td2_d2.errors import InputError
from td2_d2.io.graphs import write_graphs
from td2_d2.io.tabular.span_table import SpanRow
from td2_d2.io.tracks.reader import read_tracks
from td2_d2.io.video.writer import open_video_writer
from td2_d2.structures import Vocabulary
from td2_d2.utils.file_io import write_json

HEADER = "video,subject,predicate,object,start,end,split,start_frame,end_frame\n"


@pytest.fixture
def directory(tmp_path):
    """Two seconds at 10 fps, with boxes in even frames. Cup 3 occurs only in the first second."""
    directory = tmp_path / "my labels"
    (directory / "tracks").mkdir(parents=True)
    for name in ("a", "кухня 2", "unused"):
        with open_video_writer(directory / "videos" / f"{name}.mp4", 10) as writer:
            for _ in range(20):
                writer.write(np.zeros((48, 64, 3), np.uint8))
        lines = [
            f"{frame},{track},{label},{track},5,30,40\n"
            for frame in range(0, 20, 2)
            for track, label in [(1, "person"), (2, "cup"), (3, "cup")][: 3 - frame // 10]
        ]
        (directory / "tracks" / f"{name}.csv").write_text(
            "frame,id,label,x,y,w,h\n" + "".join(lines)
        )
    return directory


def prepare_rows(directory, rows, header=HEADER):
    (directory / "relations.csv").write_text(header + rows, "utf-8")
    return prepare_custom_labels(directory, directory.parent / "data")


def get_relations(record):
    graph = record["graph"]
    return sorted(
        (graph.predicates[p], graph.object_id[o], graph.frames[graph.object_frame[s]])
        for s, p, o in zip(graph.relation_subject, graph.relation_predicate, graph.relation_object)
    )


def test_spans_become_per_frame_relations(directory):
    rows = (
        "a,person,holding,cup 2,0.4,0:01\n"
        "a.mp4,1,Holding,2,0.8,1.1\n"
        "a,Person,near,cup #3,0.6,1\n"
        "кухня 2,person,near,2,,,Validation,2,4\n"
    )
    assert prepare_rows(directory, rows) == prepare_rows(directory, rows)
    assert prepare_rows(directory, rows).endswith("no row for them: unused.mp4")
    (train,), (val,) = (
        load_directory_split(directory.parent / "data", split) for split in ("train", "val")
    )
    holding = [("holding", 2, frame) for frame in (4, 6, 8, 10)]
    assert get_relations(train) == [*holding, ("near", 3, 6), ("near", 3, 8)]
    assert get_relations(val) == [("near", 2, 2), ("near", 2, 4)]
    assert train["graph"].times == pytest.approx(np.arange(10) / 5)
    assert (directory / "videos/a.mp4").samefile(train["file_name"])
    with pytest.raises(InputError, match=r"val.jsonl.gz.*earlier file"):
        prepare_rows(directory, "a,1,on,2,0,1")


def test_vocabulary_is_checked_and_kept(directory):
    vocabulary = Vocabulary.ungrouped(["person", "cup", "dog"], ["on", "under"])
    write_json(directory / "vocabulary.json", vocabulary)
    with pytest.raises(InputError, match="'onn' is not in the vocabulary"):
        prepare_rows(directory, "a,1,onn,2,0,1")
    prepare_rows(directory, "a,1,on,2,0,1")
    assert load_directory_vocabulary(directory.parent / "data") == vocabulary


@pytest.mark.parametrize(
    "rows, message",
    [
        ("", "no row is for training"),
        ("b,1,on,2,0,1", "line 2: there is no 'b'"),
        ("../tracks/a.csv,1,on,2,0,1", "does not lie inside"),
        ("a,1,on,cup,0,1", "matches several tracks; write one of cup 2, cup 3"),
        ("a,1,on,person 2,0,1", "matches no track"),
        ("a,1,on,person,0,1", "both track 1"),
        ("a,1,on,3,1,2", "never both have a box in frames 10 to 19"),
        ("a,1,on,3,0.6,2", "--max-cut 100.*\n.*line 2: .*cut by 1 of 1.4 s"),
        ("a.mov,1,on,2,0,1", "there is no 'a.mov'"),
        ("a,1,on,2,0,18", "the video at 2.0 s"),
        ("a,1,on,2,,,,0,50", "last frame is 19"),
        ("a,1,on,2,0,2,,0,5", "out of date"),
        ("a,1,on,2,0,1,dev", "write train, val or test"),
        ("a,1,on,2,0,1,train\na,1,on,2,1,2,test", "line 3.*both train and test"),
    ],
)
def test_invalid_spreadsheet_is_rejected(directory, rows, message):
    with pytest.raises(InputError, match=f"relations.csv: .*{message}"):
        prepare_rows(directory, rows)
    assert not (directory.parent / "data").exists()


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("tracks/a.csv", None, "a.csv: it is missing"),
        ("tracks/a.txt", "1,1,1,1,9,9", "both a.csv and a.txt"),
        ("tracks/a.csv", "frame,x,y,w,h\n0,1,1,9,9", "no id"),
        ("tracks/a.csv", "frame,id,x,y,w,h\n20,1,1,1,9,9", "no frame 20"),
        ("tracks/a.csv", "clip,frame,id,x,y,w,h\nb,0,1,1,1,9,9", "no video 'a.mp4'"),
        ("videos/a.mp4", "not a video", "invalid or truncated video"),
    ],
)
def test_invalid_track_or_video_file_is_rejected(directory, name, text, message):
    (directory / name).write_text(text) if text else (directory / name).unlink()
    with pytest.raises(InputError, match=message):
        prepare_rows(directory, "a,1,on,2,0,1")


def test_summary_lists_tracks_row_times_and_cuts(directory):
    summary = prepare_rows(directory, "a,1,on,2,0:00.5,2\na,1,near,3,0,1.6")
    assert "a.csv: a table with frame, id, label, x1=x, y1=y, w, h;" in summary
    assert "line 2: a, 1 on 2, 0.5 to 2 s, in 7 frames\n" in summary
    assert "line 3: a, 1 near 3, 0 to 1.6 s, in 5 frames; cut by 0.6 of 1.6 s" in summary


def test_long_summary_is_truncated_and_written_to_report(directory):
    summary = prepare_rows(directory, "a,1,on,2,0,2\n" * 500 + "a,1,near,3,0,1.6\n" * 500)
    assert len(summary.splitlines()) < 80
    assert (directory.parent / "data/prepared_rows.txt").read_text().count("cut by 0.6") == 500


def label_span(tmp_path, frames, times, seconds, span=None):
    """Return the ``SpanLabel`` of one row for two tracks that have boxes in ``frames``."""
    lines = [f"{frame},{track},5,5,30,40\n" for track in (1, 2) for frame in frames]
    (tmp_path / "a.csv").write_text("frame,id,x,y,w,h\n" + "".join(lines))
    graph = read_tracks(tmp_path / "a.csv", "a", 64, 48)
    row = SpanRow(2, "1", "on", "2", seconds, span)
    return label_with_spans(graph, [row], FrameTimes(list(times), 1000))[1][0]


@pytest.mark.parametrize(
    "frames, cut_length",
    [
        (range(300), 0),
        (range(5, 300, 6), 0),
        (range(0, 300, 60), 0),
        ([*range(100), *range(110, 300)], 0),
        (range(270), 1),
        (range(0, 270, 6), 1),
        (range(30, 270), 2),
        ([*range(100), *range(190, 300)], 3),
    ],
)
def test_cut_length_ignores_sampling_and_short_dropouts(tmp_path, frames, cut_length):
    assert label_span(tmp_path, frames, np.arange(300) / 30, (0, 10)).cut_length == pytest.approx(
        cut_length
    )


def test_seconds_and_frames_must_agree_in_real_time(tmp_path):
    times = [*np.arange(100) / 100, *range(1, 11)]  # 100 fps, then 1 fps
    assert label_span(tmp_path, range(110), times, (0.2, 3.5), (0, 102)).frame_count == 103
    for span in ((50, 102), (20, 103)):
        with pytest.raises(InputError, match="out of date"):
            label_span(tmp_path, range(110), times, (0.2, 3.5), span)


def test_video_duration_disambiguates_thousands_separator(directory):
    header = "video\tsubject\tpredicate\tobject\tstart\tend\n"
    assert "1.2 to 1.5 s, in 2 frames" in prepare_rows(
        directory, "a\t1\ton\t2\t1.200\t1.500", header
    )
    assert "1.2 to 1.5 s" in prepare_rows(
        directory, "a;1;on;2;1,200;1,500", header.replace("\t", ";")
    )


def test_names_match_in_any_case_and_unicode_form(directory):
    for subdirectory, old, new in (
        ("videos", "a.mp4", "Café.MP4"),
        ("tracks", "a.csv", "CAFÉ.CSV"),
    ):
        form = "NFD" if subdirectory == "videos" else "NFC"
        (directory / subdirectory / unicodedata.normalize(form, "Été")).mkdir()
        (directory / subdirectory / old).rename(
            directory / subdirectory / unicodedata.normalize(form, f"Été/{new}")
        )
    summary = prepare_rows(directory, "été/café,1,on,2,0,1\nÉTÉ\\Café.mp4,1,on,2,1,2")
    assert summary.endswith("no row for them: unused.mp4, кухня 2.mp4")
    (record,) = load_directory_split(directory.parent / "data", "train")
    assert len(get_relations(record)) == 10 and "file_name" in record


def test_track_file_matching_two_videos_is_rejected(directory):
    (directory / "videos/unused.mp4").rename(directory / "videos/a.mov")
    with pytest.raises(InputError, match=r"could be for a\.mov or a\.mp4"):
        prepare_rows(directory, "a.mp4,1,on,2,0,1\na.mov,1,on,2,0,1")


def test_track_file_accepts_former_video_id_but_not_another_videos(directory):
    table = (directory / "tracks/a.csv").rename(directory / "a.csv")
    rows = "a,1,on,2,0,1\nкухня 2,1,on,2,0,1"
    write_graphs(directory / "tracks/a.json", [read_tracks(table, "old.mp4", 64, 48)])
    assert "though they name another video" in prepare_rows(directory, rows)
    write_graphs(directory / "tracks/a.json", [read_tracks(table, "кухня 2.mp4", 64, 48)])
    with pytest.raises(InputError, match=r"no video 'a\.mp4'"):
        prepare_rows(directory, rows)


def test_inconsistent_first_class_index_is_rejected(directory):
    (directory / "tracks/labels.txt").write_text("person\ncup\ndog\n")
    for name, classes in (("a", (0, 1)), ("кухня 2", (1, 2))):
        (directory / f"tracks/{name}.csv").unlink()
        lines = [f"1,{track},5,5,9,9,1,{number},1\n" for track, number in enumerate(classes)]
        (directory / f"tracks/{name}.txt").write_text("".join(lines))
    with pytest.raises(InputError, match=r"from 0 in a\.txt, and from 1 in"):
        prepare_rows(directory, "a,0,on,1,0,0.1\nкухня 2,0,on,1,0,0.1")


def test_prepare_labels_applies_track_options(directory, capsys):
    lines = [f"{n},{track},{track},20,20,10,10\n" for n in range(1, 6) for track in (0, 41, 9)]
    (directory / "tracks/a.csv").write_text("frame,id,cls,x,y,w,h\n" + "".join(lines))
    (directory / "relations.csv").write_text(HEADER + "a,person,on,mug,0,2")
    write_json(directory / "map.json", {"41": "mug", "9": None})
    options = "--first-frame 1 --box-format cxcywh --classes coco --max-cut 100 --class-map"
    command = [
        "prepare",
        "labels",
        str(directory),
        "--output",
        str(directory / "out"),
        *options.split(),
    ]
    assert main([*command, str(directory / "map.json")]) == 0
    assert "cut by 1.5 of 2 s" in capsys.readouterr().out
    graph = load_directory_split(directory / "out", "train")[0]["graph"]
    assert (graph.labels, graph.frames.tolist()) == (("mug", "person"), [0, 1, 2, 3, 4])
    assert graph.boxes.tolist() == [[15, 15, 25, 25]] * 10
