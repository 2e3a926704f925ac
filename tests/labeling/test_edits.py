"""Tests of edits against a reference model: a set of (frame, subject box, predicate, box)."""

import csv

import numpy as np
import pytest
from footage_samples import ColorDetector, write_clip
from label_samples import create_session
from werkzeug.test import Client

from td2_d2 import read_graphs
from td2_d2.cli.main import main
from td2_d2.errors import InputError
from td2_d2.inference import pipeline
from td2_d2.labeling import span_edits as spans
from td2_d2.labeling import track_edits as tracks
from td2_d2.labeling.clip import Span, merge_spans
from td2_d2.labeling.server import LabelApp
from td2_d2.labeling.session import AddPredicate, Redo, StaleRevisionError, Undo

CLASSES = ["person", "person", "cup", "cup"]


@pytest.fixture
def directory(tmp_path):
    """Create two 40-frame videos. Track 2 is in frames 0 to 19, and track 3 in the others."""
    rows = [
        f"{frame},{track},{name},{30 * track + frame},20,{30 * track + frame + 25},90"
        for frame in range(40)
        for track, name in enumerate(CLASSES)
        if track < 2 or (frame < 20) == (track == 2)
    ]
    (tmp_path / "data/tracks").mkdir(parents=True)
    for name in "ab":
        write_clip(tmp_path / f"data/videos/{name}.mp4", frames=40)
        (tmp_path / f"data/tracks/{name}.csv").write_text(
            "\n".join(["frame,id,label,x1,y1,x2,y2", *rows])
        )
    return tmp_path / "data"


class ClipEditor:
    def __init__(self, directory, index=0, model=None):
        self.session, self.index = create_session(directory, model), index
        self.open_clip = self.session.request_clip(index).result()

    def __call__(self, edit):
        self.session.apply_edit(self.index, self.open_clip.revision, edit)
        return self.open_clip.clip


def get_relation_set(graph):
    box_columns = (
        map(tuple, graph.boxes[rows].tolist())
        for rows in (graph.relation_subject, graph.relation_object)
    )
    names = (graph.predicates[index] for index in graph.relation_predicate)
    return set(
        zip(
            graph.frames[graph.relation_frame].tolist(), next(box_columns), names, next(box_columns)
        )
    )


def prepare_dataset(directory):
    assert (
        main(["prepare", "labels", str(directory), "--output", str(directory.parent / "out")]) == 0
    )
    return read_graphs(directory.parent / "out/train.jsonl.gz")


def get_boxes_by_frame(graph, track):
    rows = graph.object_id == track
    return dict(
        zip(graph.frames[graph.object_frame[rows]].tolist(), map(tuple, graph.boxes[rows].tolist()))
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_edits_preserve_labels_and_are_undoable(directory, seed):
    rng, edit, expected_relations = np.random.default_rng(seed), ClipEditor(directory), set()
    initial_clip = edit.open_clip.clip
    for step in range(14):
        graph = edit.open_clip.clip.graph
        if len(ids := np.unique(graph.object_id)) < 2:
            break
        (a, b), (first, last) = (
            rng.choice(ids, 2, replace=False).tolist(),
            sorted(rng.integers(0, 40, 2).tolist()),
        )
        name = f"p{step % 2}"
        choices = [
            tracks.SwapTracks(a, b, first),
            tracks.SplitTrack(a, first),
            tracks.DeleteTrack(a, last),
        ]
        change = (
            choices[rng.integers(3)]
            if step % 2 * rng.random() > 0.2
            else spans.SetSpan(Span(a, name, b, first, last))
        )
        try:
            clip = edit(change)
        except InputError:
            assert edit.open_clip.clip.graph is graph
            continue
        if isinstance(change, spans.SetSpan):
            subject_boxes, object_boxes = get_boxes_by_frame(graph, a), get_boxes_by_frame(graph, b)
            expected_relations |= {
                (f, subject_boxes[f], name, object_boxes[f])
                for f in subject_boxes.keys() & object_boxes.keys()
                if first <= f <= last
            }
        remaining_boxes = set(
            zip(
                clip.graph.frames[clip.graph.object_frame].tolist(),
                map(tuple, clip.graph.boxes.tolist()),
            )
        )
        expected_relations = {
            relation
            for relation in expected_relations
            if relation[:2] in remaining_boxes and relation[::3] in remaining_boxes
        }
    assert (
        expected_relations and get_relation_set(prepare_dataset(directory)[0]) == expected_relations
    )
    assert ClipEditor(directory).open_clip.clip.spans == (final_clip := edit.open_clip.clip).spans
    for _ in range(14):
        edit(Undo())
    assert edit.open_clip.clip is initial_clip and ClipEditor(directory).open_clip.clip.spans == ()
    assert np.array_equal(
        ClipEditor(directory).open_clip.clip.graph.object_id, initial_clip.graph.object_id
    )
    for _ in range(14):
        edit(Redo())
    assert edit.open_clip.clip is final_clip


def test_merge_rename_and_swap_update_spans(directory):
    edit = ClipEditor(directory)
    for cup in (2, 3):
        edit(spans.SetSpan(Span(0, "hold", cup, 5, 30)))
    edit(tracks.RenameTrack(2, " Travel  mug "))
    clip = edit(tracks.MergeTracks(2, 3))
    assert (
        clip.spans == (Span(0, "hold", 2, 5, 30),) and len(get_boxes_by_frame(clip.graph, 2)) == 40
    )
    assert clip.tracks.classes == {0: "person", 1: "person", 2: "Travel mug"}
    clip = edit(tracks.SwapTracks(0, 1, 10))
    assert clip.spans == (Span(0, "hold", 2, 5, 9), Span(1, "hold", 2, 10, 30))
    assert [get_boxes_by_frame(clip.graph, 0)[frame][0] for frame in (9, 10)] == [9, 40]
    clip = edit(tracks.MergeTracks(0, 1))  # where both have a box, track 0 keeps its box
    assert get_boxes_by_frame(clip.graph, 0)[10][0] == 40 and clip.spans == (
        Span(0, "hold", 2, 5, 30),
    )


def test_draw_box_interpolates_keyframes_across_restarts(directory):
    ClipEditor(directory)(tracks.DrawBox(10, (10, 10, 30, 30), name="box"))
    edit = ClipEditor(directory)
    edit(tracks.DrawBox(30, (50, 10, 70, 30), 4))
    edit(tracks.DeleteTrack(4, 36))
    boxes = get_boxes_by_frame(edit(tracks.DrawBox(20, (20, 50, 40, 999), 4)).graph, 4)
    assert [boxes[frame][0] for frame in (0, 10, 15, 20, 25, 35)] == [10, 10, 15, 20, 35, 50]
    assert boxes[20][3] == 120 and max(boxes) == 35
    boxes = get_boxes_by_frame(edit(tracks.DrawBox(29, (99, 20, 124, 90), 2)).graph, 2)  # detected
    assert [boxes[frame][0] for frame in (18, 19, 24, 29)] == [78, 79, 89, 99] and max(boxes) == 29


def test_existing_rows_are_preserved_and_files_backed_up(directory):
    sheet = "Video;Subject;Predicate;Object;Start;End;Note\n"
    sheet += "b;person 1;see;cup 2;0,5;1,5;hi\na;person;near;cup;;;\n"
    (directory / "relations.csv").write_text(sheet)
    before, table = prepare_dataset(directory), (directory / "tracks/a.csv").read_text()
    edit = ClipEditor(directory)
    edit(tracks.RenameTrack(1, "=dog()"))
    edit(spans.SetSpan(Span(1, "@<b>", 2, 0, 5)))
    a, b = prepare_dataset(directory)
    assert get_relation_set(b) == get_relation_set(before[1]) and a.tags == before[0].tags
    assert a.predicates == ("@<b>",) and "=dog()" in a.labels
    cells = [
        cell
        for row in csv.reader((directory / "relations.csv").read_text().splitlines())
        for cell in row
    ]
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert {path.read_text() for path in directory.glob("backups/**/*.csv")} == {sheet, table}
    assert sorted(path.name for path in (directory / "tracks").iterdir()) == ["a.json", "b.csv"]


def test_external_changes_raise_stale_revision_error(directory):
    edit = ClipEditor(directory)
    stale_revision = edit.open_clip.revision
    edit(spans.SetSpan(Span(0, "hold", 2, 0, 5)))
    with pytest.raises(StaleRevisionError):
        edit.session.apply_edit(0, stale_revision, tracks.DeleteTrack(0))
    with (directory / "relations.csv").open("a") as file:
        file.write("a,1,see,2,1,2\n")
    with pytest.raises(StaleRevisionError):
        edit(tracks.DeleteTrack(0))
    assert len(edit.session.request_clip(0).result().clip.spans) == 2


def test_only_accepted_proposals_are_saved_and_rejections_persist(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())
    directory = tmp_path / "clips"  # has no videos/ subdirectory
    for name in "abc":
        write_clip(directory / f"{name}.mp4")
    edit = ClipEditor(directory)
    first, second, *_ = edit.open_clip.clip.spans
    assert first.is_proposed and not (directory / "relations.csv").exists()
    edit(spans.SettleProposals([first], accept=True))
    edit(spans.DeleteSpan(second))
    with pytest.raises(InputError, match="has labels"):
        edit(spans.MarkEmpty(True))
    ClipEditor(directory, 1)(spans.MarkEmpty(True))
    edit = ClipEditor(directory, model="starter")
    assert second.relation_key not in {span.relation_key for span in edit.open_clip.clip.spans}
    edit(AddPredicate("wave at"))
    assert create_session(directory).store.list_predicates() == [first.predicate, "wave at"]
    a, b = prepare_dataset(directory)
    assert (a.predicates, b.video_id, len(b.relation_score)) == ((first.predicate,), "b.mp4", 0)


def test_store_rejects_symlink_outside_directory(directory):
    (directory / "tracks").rename(directory.parent / "elsewhere")
    (directory / "tracks").symlink_to(directory.parent / "elsewhere")
    with pytest.raises(InputError, match="resolves outside"):
        create_session(directory)


def test_server_requires_token_and_same_origin(directory):
    graph = ClipEditor(directory)(tracks.RenameTrack(0, "man")).graph
    app = LabelApp(session := create_session(directory))
    client, page = Client(app), f"/{app.secret}/0/"
    body = {
        "revision": session.request_clip(0).result().revision,
        "change": {"edit": "DeleteTrack", "track": 0},
    }
    same_origin = {"Origin": "http://localhost"}
    assert client.get(page).status_code == 200
    assert client.get(page + "media", headers={"Range": "bytes=4-7"}).data == b"ftyp"
    for response in (
        client.get("/guess/0/"),
        client.get("/"),
        client.get(f"/{app.secret}/2/"),
        client.get(page + "../../relations.csv"),
        client.get(page, headers={"Host": "other.example"}),
        client.post(page + "edit", json=body),
        client.post(page + "edit", json=body, headers={"Origin": "http://other.example"}),
        client.post(page + "edit", data="{}", headers=same_origin),
    ):
        assert response.status_code in (403, 404) and app.secret not in response.text
    assert "error" in client.post(page + "edit", json={"revision": 1}, headers=same_origin).json
    assert len(read_graphs(directory / "tracks/a.json")[0].boxes) == len(graph.boxes)
    assert client.post(page + "edit", json=body, headers=same_origin).status_code == 200
    assert len(read_graphs(directory / "tracks/a.json")[0].boxes) == len(graph.boxes) - 40
    (directory / "tracks/b.csv").write_text("<b>")
    session.evict_clip(1)
    assert "cannot be opened" in client.get(f"/{app.secret}/1/").text


@pytest.mark.parametrize("seed", range(10))
def test_merge_spans_drops_proposals_overlapping_labels(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers((2, 200, 15), size=(2, 20, 3)).tolist()
    labels, proposals = (
        [Span(0, "near", target, first, first + length, score) for target, first, length in group]
        for group, score in zip(rows, (-1.0, 0.5))
    )

    def get_frames(span):
        return {(span.object, frame) for frame in range(span.first, span.last + 1)}

    labeled = set().union(*map(get_frames, labels))
    expected = {span for span in proposals if not get_frames(span) & labeled}
    assert {span for span in merge_spans(labels + proposals) if span.is_proposed} == expected
