import random
from contextlib import suppress

import pytest
from samples import make_random_graph

from td2_d2.errors import InputError
from td2_d2.io.graphs import write_graphs
from td2_d2.io.tabular.span_table import read_spans
from td2_d2.io.tracks.reader import has_track_ids, read_tracks

BOXES = [(0, 1, "person", [10, 20, 40, 60.5]), (4, 2, "person", [50, 60, 70, 90])]
XYXY_HEADER = "frame,id,x1,y1,x2,y2\n"


def read_from_text(directory, name, text):
    (directory / name).write_text(text)
    return read_tracks(directory / name, "clip.mp4", 320, 240)


def list_boxes(graph):
    labels = [graph.labels[label] for label in graph.object_label]
    return list(
        zip(graph.frames[graph.object_frame], graph.object_id, labels, graph.boxes.tolist())
    )


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.csv", XYXY_HEADER + "4,2,50,60,70,90\n0,1,10,20,40,60.5\n"),
        ("a.csv", "Track ID;Frame;Class;X;Y;W;H\n1;0;person;10;20;30;40,5\n2;4;Person;50;60;20;30"),
        ("a.csv", "frame,id,bb_left,bb_top,w,h,conf\n1,1,10,20,30,40.5,-1\n5,2,50,60,20,30,-1"),
        (
            "a.csv",
            f"video,{XYXY_HEADER}clip,0,1,10,20,40,60.5\nb,0,1,1,1,9,9\nclip,4,2,50,60,70,90",
        ),
        ("a.csv", "frame,obj_id,x_center,y_center,w,h\n0,1,25,40.25,30,40.5\n4,2,60,75,20,30"),
        ("a.csv", "frame;id;x;y;w;h\n0;1;10.000;20.000;30.000;40.500\n4;2;50.000;60;20;30"),
        ("titled.txt", "frame,id,l,t,w,h\n1,1,10,20,30,40.5\n5,2,50,60,20,30\n"),
        ("mot15.txt", "1,1,10,20,30,40.5,1,4.48,5.5,0\n5,2,50,60,20,30,1,-1,-1,-1\n"),
        ("mot15.txt", "1,1,10,20,30,40.5,1,4,5,0\n5,2,50,60,20,30,1,7,9,0\n1,3,1,1,9,9,0,1,1,0"),
        ("plain.txt", "1 1 10 20 30 40.5\n5  2 50 60 20 30\n"),
        ("result.txt", "1,1,10,20,30,40.5,-1,-1,-1,-1\n5,2,50,60,20,30,-1,-1,-1,-1\n"),
        ("gt.txt", "1,1,10,20,30,40.5,1,1,0.8\n1,9,5,5,9,9,0,7,1\n5,2,50,60,20,30,1,1,1\n"),
    ],
)
def test_read_tracks_returns_same_boxes_for_every_layout(tmp_path, name, text):
    graph = read_from_text(tmp_path, name, text)
    assert list_boxes(graph) == BOXES
    assert graph.object_score.tolist() == [1, 1]
    assert has_track_ids(graph)


def test_mot_text_provides_classes_and_scores(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    graph = read_from_text(tmp_path, "a.txt", "1,1,10,20,30,40,0.5,2,1\n1,2,10,20,30,40,0.25,1,1\n")
    assert [box[2] for box in list_boxes(graph)] == ["dog", "cat"]
    assert graph.object_score.tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    "name, text",
    [("a.csv", "frame,x,y,w,h\n0,1,2,3,4\n0,5,6,7,8"), ("det.txt", "1,-1,1,2,3,4\n1,-1,5,6,7,8")],
)
def test_boxes_without_ids_get_distinct_placeholder_ids(tmp_path, name, text):
    graph = read_from_text(tmp_path, name, text)
    assert not has_track_ids(graph)
    assert len(set(graph.object_id)) == 2


def test_explicit_ids_are_preserved_among_blank_ids(tmp_path):
    graph = read_from_text(
        tmp_path, "a.txt", "1,,1,1,9,9\n1,7,200,1,9,9\n1,-1,5,5,9,9\n2,7,200,1,9,9"
    )
    assert graph.object_id.tolist() == [-1, -2, 7, 7]


def test_read_tracks_selects_video_from_scene_graph_file(tmp_path):
    path = tmp_path / "a.jsonl"
    write_graphs(
        path, [make_random_graph(0, video_id="other"), make_random_graph(1, video_id="clip")]
    )
    graph = read_tracks(path, "clip.mp4", 320, 240)
    assert list_boxes(graph) == list_boxes(make_random_graph(1))
    assert (graph.video_id, len(graph.relation_score)) == ("clip.mp4", 0)
    with pytest.raises(InputError, match="use one of the ids other, clip"):
        read_tracks(path, "third.mp4", 320, 240)
    with pytest.raises(InputError, match="320x240 frames, but the video is 640x480"):
        read_tracks(path, "clip", 640, 480)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.csv", "", "no header line found"),
        ("a.csv", "1,1,10,20,30,40", "name the file .txt"),
        ("a.csv", "frame,id,x1,y1,x2,yy\n", "line 1: .* is missing y2;"),
        ("a.txt", "n,id,cx,cy,w,h\n1,1,50,50,20,20", "is missing frame;"),
        ("a.csv", XYXY_HEADER, "no box"),
        ("a.csv", XYXY_HEADER + "0,1,50,50,10,10", "inverted"),
        ("a.csv", XYXY_HEADER + "0,1,0.1,0.1,0.5,0.5", "not fractions"),
        ("a.csv", XYXY_HEADER + "0,1,10,10,5000,50", "far outside"),
        ("a.csv", XYXY_HEADER + "0,1,1,1,9,9\n0,1,2,2,9,9", "comes twice"),
        ("a.csv", XYXY_HEADER + "0,1,1,NaN,9,9", "line 2: y1 is 'NaN'"),
        ("a.csv", XYXY_HEADER + "0.5,1,1,1,9,9", "expected an integer"),
        ("a.csv", XYXY_HEADER + "0,1,1,1", "x2 is empty"),
        ("a.csv", XYXY_HEADER + "0,,1,1,9,9\n" * 501, "over the limit"),
        ("a.csv", "frame,x,y,w,h,score\n0,1,1,9,9,87", "from 0 to 1"),
        ("a.txt", "1,1,10,20\n2,1,10,20,30,40", "line 1: w is empty"),
        ("a.csv", "frame,x,y,w,h,label\n0,1,1,9,9,cup\0", "control character"),
        ("a.txt", "hello", "not MOT text"),
        ("a.txt", "0,1,10,20,30,40", "frame numbers start at 1"),
        ("a.txt", "1,1,10,20,-3,40", "negative size"),
        ("a.txt", "1,1,1,1,9,9,1,1,1\n1,2,1,1,9,9,1,3,1", "labels.txt"),
    ],
    ids=lambda value: value[-24:],
)
def test_read_tracks_rejects_invalid_input(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_from_text(tmp_path, name, text)


def test_fuzzed_tables_parse_or_raise_input_error(tmp_path):
    rng = random.Random(0)
    samples = {
        "a.csv": XYXY_HEADER + "4,2,50,60,70,90\n0,1,10,20,40,60.5\n",
        "a.txt": "1,1,10,20,30,40.5,1,1,0.8\n5,2,50,60,20,30,0,1,1\n",
        "spans.csv": "subject,predicate,object,start,end\n1,on,2,0.5,1:02\n",
    }
    accepted_count = 0
    for name, text in list(samples.items()) * 300:
        characters = list(text)
        for _ in range(rng.randint(1, 4)):
            replacements = [*',;\t\n\r"\0-.e:9 ²\x0c', "", "1e400", "9" * 30]
            characters[rng.randrange(len(characters))] = rng.choice(replacements)
        (tmp_path / name).write_bytes("".join(characters).encode())
        with suppress(InputError):
            path = tmp_path / name
            read_spans(path) if name == "spans.csv" else read_tracks(path, "a", 320, 240)
            accepted_count += 1
    assert 0 < accepted_count < 900
