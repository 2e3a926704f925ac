"""Format inference, option overrides and validation of track files."""

import argparse
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from samples import make_random_graph

from td2_d2.cli.track_options import add_track_options, build_track_format
from td2_d2.errors import InputError
from td2_d2.io.graphs import write_graphs
from td2_d2.io.tracks.class_lists import COCO_CLASSES
from td2_d2.io.tracks.reader import TrackFile, TrackFormat, match_video

PERSON, CUP = [200, 40, 360, 340], [330, 150, 370, 200]
HEADINGS = {"xyxy": "x1,y1,x2,y2", "xywh": "x,y,w,h", "cxcywh": "xc,yc,w,h"}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_options(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("--class-map")
    add_track_options(parser)
    return build_track_format(parser.parse_args(shlex.split(arguments)))


def write_lines(name, lines):
    Path(name).write_text("\n".join(lines), "utf-8")
    return name


def read_boxes(name, lines, arguments=""):
    return TrackFile(write_lines(name, lines), parse_options(arguments)).boxes_of(
        "clip.mp4", 640, 360
    )


def format_box(box, box_format="xywh", units="pixels"):
    x1, y1, x2, y2 = box
    values = {
        "xyxy": box,
        "xywh": [x1, y1, x2 - x1, y2 - y1],
        "cxcywh": [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
    }[box_format]
    scale = {
        "pixels": 1,
        "fractions": np.array([640, 360] * 2),
        "percent": np.array([6.4, 3.6] * 2),
    }
    return ",".join(f"{value:.10g}" for value in np.array(values) / scale[units])


def build_mot_lines(suffixes=("", ""), boxes=(PERSON, CUP), **convention):
    """Return 3 frames with one track per entry of ``suffixes``, which is appended to its lines."""
    return [
        f"{frame},{track},{format_box(box, **convention)},{suffix}"
        for frame in (1, 2, 3)
        for track, (box, suffix) in enumerate(zip(boxes, suffixes))
    ]


def build_csv_lines(headings, suffixes):
    return [f"frame,id,x,y,w,h,{headings}", *build_mot_lines(suffixes)]


def get_classes(graph):
    return [graph.labels[label] for label in graph.object_label[:2]]


@pytest.mark.parametrize("seed", range(10))
def test_all_box_conventions_produce_same_boxes(seed):
    rng = np.random.default_rng(seed)
    boxes = np.sort(rng.uniform(0, [640, 360], (12, 2, 2)), axis=1).reshape(-1, 4)
    frames, ids = np.divmod(np.arange(12), 3)
    numbers = rng.integers(80, size=12)
    for box_format, units, first_frame, is_mot in product(
        HEADINGS, ("pixels", "fractions", "percent"), (0, 1), (False, True)
    ):
        lines = [
            f"{frames[n] + first_frame},{ids[n]},"
            f"{format_box(boxes[n], box_format, units)},1,{numbers[n]}"
            for n in rng.permutation(12)
        ]
        arguments = f"--classes coco --box-units {units} --first-frame {first_frame}"
        if is_mot:
            graph = read_boxes("a.txt", lines, f"{arguments} --box-format {box_format}")
        else:
            graph = read_boxes(
                "a.csv", [f"frame,id,{HEADINGS[box_format]},conf,cls", *lines], arguments
            )
        assert graph.boxes == pytest.approx(boxes, abs=1e-5)
        assert graph.frames[graph.object_frame].tolist() == frames.tolist()
        assert graph.object_id.tolist() == ids.tolist()
        assert [graph.labels[index] for index in graph.object_label] == [
            COCO_CLASSES[n] for n in numbers
        ]


@pytest.mark.parametrize(
    "headings, box_format, units, option",
    [
        ("x,y,w,h", "xyxy", "pixels", "--box-format xyxy"),
        ("x,y,w,h", "cxcywh", "pixels", "--box-format cxcywh"),
        ("x1,y1,x2,y2", "xywh", "pixels", "--box-format xywh"),
        ("x1,y1,x2,y2", "cxcywh", "pixels", "--box-format cxcywh"),
        ("x,y,w,h", "xywh", "percent", "--box-units percent"),
        ("x1,y1,x2,y2", "xyxy", "percent", "--box-units percent"),
        ("cx,cy,w,h", "cxcywh", "fractions", "--box-units fractions"),
    ],
)
def test_wrong_box_convention_error_suggests_option(headings, box_format, units, option):
    lines = [f"frame,id,{headings}", *build_mot_lines(box_format=box_format, units=units)]
    with pytest.raises(InputError, match=f"a.csv: .*{option}"):
        read_boxes("a.csv", lines)
    assert read_boxes("a.csv", lines, option).boxes[:2] == pytest.approx(np.array([PERSON, CUP]))


def test_xyxy_format_is_detected_from_motion():
    lines = [f"{n},1,{10 * n},20,{10 * n + 30},120" for n in range(1, 15)]
    with pytest.raises(InputError, match="sizes change by as much as box positions"):
        read_boxes("a.txt", lines)
    assert read_boxes("a.txt", lines, "--box-format xywh").boxes[0].tolist() == [10, 20, 50, 140]


def test_cxcywh_format_is_detected_from_clipped_boxes():
    boxes = [[10 * n, 100, 10 * n + 40, 360 if n < 4 else 200] for n in range(1, 30)]
    lines = [f"{n},1,{format_box(box, 'cxcywh')}" for n, box in enumerate(boxes, 1)]
    with pytest.raises(InputError, match=r"end exactly at the edge.*--box-format cxcywh"):
        read_boxes("a.txt", lines)


def test_percent_detection_tolerates_outliers():
    lines = build_mot_lines(units="percent") * 3 + ["4,1,60.5,10.1,20.2,130.7"]
    with pytest.raises(InputError, match="--box-units percent"):
        read_boxes("a.txt", lines)


@pytest.mark.parametrize(
    "boxes",
    [
        ([200, 40, 360, 390], CUP),
        ([-30, 40, 100, 400], [600, 150, 670, 200]),
        ([5, 5, 30, 60], [25, 25, 35, 35]),
        ([5.3, 5.1, 30.7, 41.2], [10.2, 8.4, 35.9, 35.1]),
        ([5.3, 5.1, 80.7, 91.2], CUP),
        ([20, 10, 400, 362], [0, 0, 640, 360]),
    ],
)
def test_boxes_outside_frame_or_near_origin_are_accepted(boxes):
    assert read_boxes("a.txt", build_mot_lines(boxes=boxes)).boxes[:2] == pytest.approx(
        np.array(boxes)
    )


def test_box_units_are_read_from_headings():
    graph = read_boxes(
        "a.csv", ["frame,id,x (%),y (%),w (%),h (%)", *build_mot_lines(units="percent")]
    )
    assert graph.boxes[0] == pytest.approx(PERSON)


@pytest.mark.parametrize(
    "lines, arguments, message",
    [
        (["frame,id,x,y,w,h", *build_mot_lines()], "--box-format xyxy", "inverted"),
        (["frame,id,x,y,w,h", *build_mot_lines()], "--box-units fractions", "far outside"),
        (
            ["frame,id,x,y,w,h", *build_mot_lines(units="fractions")],
            "--box-units percent",
            "between 0 and 1",
        ),
        (
            ["frame,id,x1,y1,x2,y2", *build_mot_lines(box_format="xyxy")],
            "--box-format cxcywh",
            "are the corn",
        ),
        (["frame,id,x,y,w,h", *build_mot_lines()], "--first-frame 2", "frame numbers start at 2"),
        (["frame,id,x,y,w,h", *build_mot_lines()], "--columns label=kind", "is missing 'kind'"),
        (["frame,id,x,y,w,h", *build_mot_lines()], "--classes person,cup", "no column has classes"),
        (["frame,id,x,y,w,h", *build_mot_lines()], "--video-id a", "names no video"),
        ([], "--box-format corners", "expected one of xyxy"),
        ([], "--columns color=3", "expected one of video"),
        ([], "--classes 0=person,cup", "1 of 2 classes are numbered"),
        ([], "--classes names.txt", "names.txt: No such file"),
    ],
)
def test_file_contradicting_options_is_rejected(lines, arguments, message):
    with pytest.raises(InputError, match=message):
        read_boxes("a.csv", lines, arguments)


@pytest.mark.parametrize(
    "name, lines, arguments",
    [
        ("a.csv", build_csv_lines("category_name", ["person", "cup"]), ""),
        ("a.csv", build_csv_lines("class,name", ["0,person", "41,cup"]), ""),
        ("a.csv", build_csv_lines("class_id,name", ["0,person", "0,cup"]), ""),
        ("a.csv", build_csv_lines("class_id,Was", ["0,person", "41,cup"]), ""),
        (
            "a.csv",
            build_csv_lines("class_id,name", ["0,Ann", "41,Bob"]),
            "--columns label=class_id --classes coco",
        ),
        ("a.csv", build_csv_lines("Objekt,split", ["person,train", "cup,train"]), ""),
        ("a.csv", build_csv_lines("class_id", ["0", "41.0"]), "--classes coco"),
        ("a.csv", build_csv_lines("class", ["0", "41"]), "--class-map map.json"),
        ("a.csv", build_csv_lines("cls", ["0", "41"]), "--classes map.json"),
        ("a.csv", build_csv_lines("type", ["1", "2"]), "--columns class=type --classes person,cup"),
        ("a.txt", build_mot_lines(["0.9,0,-1,-1", "0.9,41,-1,-1"]), "--classes 0=person,41=cup"),
        ("a.txt", build_mot_lines(["0.9,person", "0.9,cup"]), ""),
        ("a.txt", build_mot_lines(["0", "1"]), "--classes person,cup"),
        ("a.txt", build_mot_lines(["0,0.9", "41,0.8"]), "--columns label=7,score=8 --classes coco"),
        ("a.csv", build_mot_lines(["x,person", "x,cup"]), "--columns frame,id,x,y,w,h,skip,label"),
    ],
)
def test_class_column_is_resolved_to_names(name, lines, arguments):
    write_lines("map.json", ['{"0": "person", "41": "cup"}'])
    assert get_classes(read_boxes(name, lines, arguments)) == ["person", "cup"]


@pytest.mark.parametrize(
    "name, lines, message",
    [
        (
            "a.csv",
            build_csv_lines("class_id", ["0", "67"]),
            "no name is defined for class 0, 67.*--classes.*--class-map",
        ),
        ("a.csv", build_csv_lines("type", ["worker", "forklift"]), "--columns 'label=type'"),
        (
            "a.csv",
            build_csv_lines("class,category", ["cup,a", "dog,b"]),
            "could both be the class column",
        ),
        ("a.txt", build_mot_lines(["0.9,0,-1,-1", "0.9,67,-1,-1"]), "--classes.*--class-map"),
        ("a.txt", build_mot_lines(["0.9,2,1", "0.9,2,1"]), "no name is defined for class 2"),
        ("a.txt", build_mot_lines(["0", "1"]), "--columns label=7.*--columns score=7"),
        ("a.txt", build_mot_lines(["1,-1,-1,-1,0", "1,-1,-1,-1,67"]), "--columns label=11"),
        ("a.txt", build_mot_lines(["0,1", "67,1"]), "--columns label=7"),
    ],
)
def test_ambiguous_classes_raise_instead_of_defaulting_to_person(name, lines, message):
    with pytest.raises(InputError, match=message):
        read_boxes(name, lines)


def test_non_class_columns_are_not_read_as_classes():
    lines = build_csv_lines("split,type,class_score", ["train,box,0.9", "train,box,0.8"])
    assert get_classes(read_boxes("a.csv", lines)) == ["person", "person"]
    assert get_classes(read_boxes("a.csv", lines, "--classes dog")) == ["dog", "dog"]
    assert get_classes(read_boxes("a.csv", build_csv_lines("label", ["3", "5"]))) == ["3", "5"]
    assert (
        read_boxes("a.txt", build_mot_lines(["0", "1"]), "--columns score=7").object_id.tolist()
        == [1] * 3
    )
    assert len(read_boxes("a.txt", [f"{n},1,200,40,9,9,{80 + n}" for n in (1, 2, 3)]).boxes) == 3


@pytest.mark.parametrize(
    "suffixes, arguments, expected",
    [
        (["1,0,1", "1,1,1"], "", ["person", "cup"]),
        (["0.9,1,1", "0.9,3,1"], "", ["person", "dog"]),
        (["0.9,1,1", "0.9,2,1"], "--first-class 0", ["cup", "dog"]),
        (["0.9,1,1", "0.9,2,1"], "--classes 2=cat --first-class 1", ["person", "cat"]),
        (["0.9,1,1", "0.9,2,1"], "", "'person' if labels.txt is 1-based.*--first-class"),
        (["1,1,-1,-1", "1,2,-1,-1"], "", "--first-class"),
        (["1,0,1", "1,3,1"], "", "no name is defined for class 3 .*counted from 0"),
    ],
)
def test_first_class_number_is_inferred_or_required(suffixes, arguments, expected):
    write_lines("labels.txt", ["person", "cup", "dog"])
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_boxes("a.txt", build_mot_lines(suffixes), arguments)
    else:
        assert get_classes(read_boxes("a.txt", build_mot_lines(suffixes), arguments)) == expected


def test_mot_ground_truth_assumes_one_based_classes_with_warning(caplog):
    write_lines("labels.txt", ["person", "cup", "dog"])
    assert get_classes(read_boxes("a.txt", build_mot_lines(["1,1,1", "1,2,0.5"]))) == [
        "person",
        "cup",
    ]
    assert "'cup' if it is 0-based" in caplog.text


def test_coco_classes_match_pretrained_vocabulary():
    from td2_d2.checkpoint.pretrained import COCO_VOCABULARY

    assert COCO_VOCABULARY.objects == COCO_CLASSES


def test_describe_summarizes_format_in_one_line():
    line = TrackFile(
        write_lines("a.csv", ["frame,track,xc,yc,w,h,team", *build_mot_lines()])
    ).describe()
    for phrase in (
        "a.csv: a table with frame, id=track, cx=xc, cy=yc, w, h (not read: team)",
        "center and size, in pixels",
        "frames from 0 (assumed",
        "every box is person",
        "serves each input",
    ):
        assert phrase in line
    assert "\n" not in line
    assert repr(TrackFormat(class_names={1: "a", 0: "b"})) == repr(
        parse_options("--classes 0=b,1=a")
    )


@pytest.mark.parametrize("heading", ["video", "File", "filename", "clip", "source", "camera"])
@pytest.mark.parametrize("alone", [True, False])
def test_rows_are_filtered_by_video_name(heading, alone):
    file = TrackFile(write_lines("a.csv", build_csv_lines(heading, ["garden.mp4"] * 2)))
    assert len(file.boxes_of("Garden.MP4", 640, 360, alone).boxes) == 6
    for other in ("kitchen.mp4", "garden.mov"):
        with pytest.raises(InputError, match=f"no video '{other}'"):
            file.boxes_of(other, 640, 360, alone)


def test_video_name_variants_are_merged():
    assert len(read_boxes("a.csv", build_csv_lines("video", ["Clip", "clip.mp4"])).boxes) == 6
    assert len(read_boxes("a.csv", build_csv_lines("video", ["clip.mov", "clip.mp4"])).boxes) == 3


def test_mismatched_video_name_is_resolved_or_rejected():
    lines = build_csv_lines("source", ["manual", "tracker"])
    assert len(read_boxes("a.csv", lines, "--columns video=").boxes) == 6
    assert len(read_boxes("a.csv", lines, "--video-id manual").boxes) == 3
    frames = ["frame,x,y,w,h,filename", "0,200,9,9,9,0.jpg", "1,200,9,9,9,1.jpg"]
    assert len(read_boxes("a.csv", frames).boxes) == 2

    write_graphs("a.json", [make_random_graph(0, video_id="garden")])
    file = TrackFile("a.json")
    assert not file.is_table and "serves a lone input of any name" in file.describe()
    assert file.boxes_of("kitchen.mp4", 320, 240).video_id == "kitchen.mp4"
    with pytest.raises(InputError, match="no video 'kitchen"):
        file.boxes_of("kitchen.mp4", 320, 240, alone=False)
    with pytest.raises(InputError, match=r"could be garden\.mp4 or garden\.mov"):
        file.check_batch(["garden.mp4", "garden.mov"])
    with pytest.raises(InputError, match=r"omit.*--first-frame"):
        TrackFile("a.json", TrackFormat(first_frame=1))


def test_same_named_videos_are_distinguished_by_directory(tmp_path):
    paths = [tmp_path / directory / "a.mp4" for directory in ("one", "two", "three")]
    for path in paths:
        path.parent.mkdir()
        path.touch()
    two_video_file = TrackFile(
        write_lines("a.csv", build_csv_lines("video", ["one/a.mp4", "two/a.mp4"]))
    )
    assert two_video_file.boxes_of("a.mp4", 640, 360, source=paths[1]).boxes[0].tolist() == CUP
    one_video_file = TrackFile(write_lines("b.csv", build_csv_lines("video", ["one/a"])))
    assert one_video_file.boxes_of("a.mp4", 640, 360, source=paths[0]).boxes[0].tolist() == PERSON
    for file in (two_video_file, one_video_file):
        with pytest.raises(InputError, match="the file has no"):
            file.boxes_of("a.mp4", 640, 360, source=paths[2])


@pytest.mark.parametrize(
    "video_id, names, expected",
    [
        ("a.mp4", ["a.mov"], None),
        ("one/a.mp4", ["two/a.mp4"], None),
        ("a.mp4", ["one/a.mp4", "two/a.mp4"], None),
        ("a", ["a.mp4", "a.mov"], None),
        ("take.2", ["take"], None),
        ("one/a.mp4", ["two/a", "one/a"], "one/a"),
        ("a.mp4", ["C:\\clips\\A.MP4"], "C:\\clips\\A.MP4"),
        ("a.mp4", ["A", "a"], "a"),
        ("take.v1.mp4", ["take.v1", "take.v2"], "take.v1"),
        ("cafe\u0301.mp4", ["CAF\u00c9"], "CAF\u00c9"),
    ],
)
def test_match_video_returns_unique_match(video_id, names, expected):
    assert match_video(video_id, names) == expected
