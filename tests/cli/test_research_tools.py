"""STTran-format predictions, truth export, the confusion matrix, worst videos, tables, strips."""

import csv
import json
import os
import pickle
import re
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from model_samples import assert_refused, make_small_graph, render_graph_images
from samples import GROUPED_VOCABULARY, make_random_graph

from td2_d2 import read_graphs, register_videos, write_graphs
from td2_d2.cli.main import main
from td2_d2.data.catalog import unregister_dataset
from td2_d2.evaluation import evaluate_frames
from td2_d2.io.tabular.result_tables import ResultTable, write_tables
from td2_d2.io.video.writer import open_video_writer
from td2_d2.structures import ACTION_GENOME, find_candidate_pairs
from td2_d2.utils.file_io import write_json

GROUPS = [f"{group}_distribution" for group in ("attention", "spatial", "contacting")]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_scored_graph(truth, vocabulary, seed):
    """Return a graph with random scores for all candidates, its pairs, and those scores."""
    pairs = find_candidate_pairs(truth.object_frame, truth.object_label, 0)
    scores = np.random.default_rng(seed).random((len(pairs), len(vocabulary.predicates)))
    scores[:, vocabulary.is_exclusive] /= scores[:, vocabulary.is_exclusive].sum(1, keepdims=True)
    first, second = pairs.T[..., None]
    graph = replace(
        truth,
        relation_subject=np.where(vocabulary.is_reversed, second, first).ravel(),
        relation_predicate=np.tile(np.arange(scores.shape[1]), len(pairs)),
        relation_object=np.where(vocabulary.is_reversed, first, second).ravel(),
        relation_score=scores.ravel(),
    )
    return graph, pairs, scores


def build_sttran_case():
    """Write truth.jsonl, and return each video's `pred` dict and the expected results."""
    truth = [
        make_random_graph(n, ACTION_GENOME, video_id=f"V{n}.mp4", presence=1) for n in range(3)
    ]
    truth = [replace(graph, frames=7 + 13 * graph.frames) for graph in truth]
    write_graphs("truth.jsonl", truth)
    preds, graphs = {}, []
    for seed, video in enumerate(truth):
        graph, pairs, scores = build_scored_graph(video, ACTION_GENOME, seed)
        graphs.append(graph)
        pred = dict(zip(GROUPS, np.split(scores, [3, 9], 1)))
        pred |= {
            GROUPS[0]: np.log(pred[GROUPS[0]]) + 2,
            "boxes": np.c_[video.object_frame, video.boxes],
            "labels": video.object_label + 1,
            "scores": video.object_score,
            "pair_idx": pairs,
            "im_idx": video.object_frame[pairs[:, 0]],
        }
        preds[video.video_id] = {key: torch.tensor(value) for key, value in pred.items()}
        preds[video.video_id]["spatial_gt"] = [[1], [2, 3]]
    return preds, evaluate_frames(truth, graphs, ACTION_GENOME)


def run_evaluate(predictions, *options):
    files = ["--truth", "truth.jsonl", "--predictions", predictions, "--output", "out.json"]
    return main(["evaluate", "frames", *files, *options])


def read_results(tmp_path):
    return json.loads((tmp_path / "out.json").read_text())


@pytest.mark.parametrize("arrays", [False, True])
@pytest.mark.parametrize("saver", ["torch", "old torch", "pickle"])
@pytest.mark.parametrize("layout", ["one file", "directory"])
def test_sttran_predictions_score_like_equivalent_graphs(tmp_path, layout, saver, arrays):
    preds, expected = build_sttran_case()
    for pred in preds.values() if arrays else ():  # and as after STTran's evaluator has run
        pred[GROUPS[0]] = pred[GROUPS[0]].softmax(1)
        pred.update({key: value.numpy() for key, value in pred.items() if torch.is_tensor(value)})
    (tmp_path / "saved").mkdir()
    files = {"all": preds} if layout == "one file" else {k[:2].lower(): v for k, v in preds.items()}
    for name, content in files.items():
        path = tmp_path / "saved" / f"{name}.{'pkl' if saver == 'pickle' else 'pt'}"
        if saver == "pickle":
            path.write_bytes(pickle.dumps(content))
        else:
            torch.save(content, path, _use_new_zipfile_serialization=saver == "torch")
    assert run_evaluate(str(path if layout == "one file" else path.parent)) == 0
    for constraint in ("with_constraint", "semi_constraint", "no_constraint"):
        assert read_results(tmp_path)[constraint] == pytest.approx(expected[constraint])


def test_sttran_predicted_labels_override_true_labels(tmp_path):
    preds, expected = build_sttran_case()
    for pred in preds.values():
        wrong = torch.where(pred["labels"] == 1, 1, (pred["labels"] - 1) % 35 + 2)
        pred |= {"pred_labels": wrong, "pred_scores": pred["scores"]}
    torch.save(preds, "preds.pt")
    assert run_evaluate("preds.pt") == 0
    assert (
        read_results(tmp_path)["no_constraint"]["R@100"] == 0 < expected["no_constraint"]["R@100"]
    )


class MkdirOnUnpickle:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("name", ["preds.pt", "preds.pkl"])
def test_pickled_code_is_not_executed(tmp_path, capsys, name):
    preds = build_sttran_case()[0]
    preds["V0.mp4"]["other"] = MkdirOnUnpickle()
    with (tmp_path / name).open("wb") as file:
        (torch.save if name.endswith(".pt") else pickle.dump)(preds, file)
    assert_refused(capsys, run_evaluate(name), name, "run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda pred: pred.pop("pair_idx"), "no 'pair_idx'"),
        (lambda pred: pred["boxes"][-4:, 0].add_(1), "no_small"),
        (lambda pred: pred["labels"].sub_(1), "from 1 to 36"),
        (lambda pred: pred["pair_idx"][0, 1].add_(8), "different frames"),
        (lambda pred: pred[GROUPS[1]].mul_(9), "logits"),
        (lambda pred: pred[GROUPS[2]].fill_(np.nan), "not finite"),
        (lambda pred: pred.update(boxes=pred["boxes"][:, 1:]), "shape"),
    ],
)
def test_invalid_sttran_predictions_are_reported(capsys, corrupt, message):
    preds = build_sttran_case()[0]
    corrupt(preds["V1.mp4"])
    torch.save(preds, "preds.pt")
    assert_refused(capsys, run_evaluate("preds.pt"), "V1.mp4", message)
    torch.save(list(preds.values()), "preds.pt")
    assert_refused(capsys, run_evaluate("preds.pt"), "which video")


def test_prepare_truth_writes_only_labeled_frames(tmp_path):
    graph = make_random_graph(0)
    register_videos(
        "mine", lambda: [{"graph": graph, "labelled": graph.frames > 1}], GROUPED_VOCABULARY
    )
    status = main(["prepare", "truth", "mine", "--output", "t.jsonl.gz", "--vocabulary", "v.json"])
    unregister_dataset("mine")
    (written,) = read_graphs("t.jsonl.gz", GROUPED_VOCABULARY)
    assert status == 0 and written.frames.tolist() == [2, 3, 4, 5]
    assert len(written.relation_score) == (graph.relation_frame > 1).sum()
    assert json.loads((tmp_path / "v.json").read_text())["subject"] == "person"
    assert main(["prepare", "truth", "mine", "--output", "t.jsonl"]) == 2


@pytest.mark.parametrize("seed", range(4))
def test_confusion_matrix_counts_best_predicate_of_each_pair(seed):
    truth = make_random_graph(seed, presence=1)
    graph, pairs, scores = build_scored_graph(truth, GROUPED_VOCABULARY, seed)
    row_of, names = (
        {tuple(pair): row for row, pair in enumerate(pairs)},
        GROUPED_VOCABULARY.predicates,
    )
    expected = Counter()
    for first, second, predicate in zip(
        *truth.relation_pairs(GROUPED_VOCABULARY), truth.relation_predicate
    ):
        is_same_group = GROUPED_VOCABULARY.group_of == GROUPED_VOCABULARY.group_of[predicate]
        best_predicate = names[(is_same_group * scores[row_of[first, second]]).argmax()]
        expected[names[predicate], "" if truth.object_frame[first] == 2 else best_predicate] += 1
    actual = evaluate_frames(
        [truth], [graph.select_objects(graph.object_frame != 2)], GROUPED_VOCABULARY
    )
    assert {(a, b): n for a, row in actual["confusion"].items() for b, n in row.items()} == expected


def test_worst_videos_index_links_to_pages(tmp_path):
    truth = [make_small_graph(n, video_id=name) for n, name in enumerate(["good", "a&<b>", "half"])]
    write_graphs("truth.jsonl", truth)
    write_json("vocabulary.json", GROUPED_VOCABULARY)
    write_graphs("p.jsonl", [truth[0], truth[2].select_frames(truth[2].frames < 3)])
    for graph in truth:
        with open_video_writer(tmp_path / "videos" / f"{graph.video_id}.mp4", 10) as writer:
            list(map(writer.write, render_graph_images(graph)))
    options = ["--vocabulary", "vocabulary.json", "--worst", "2", "--videos", "videos"]
    assert run_evaluate("p.jsonl", *options, "--table", "t.csv", "--table", "t.tex") == 0
    worst = read_results(tmp_path)["worst_videos"]
    assert [entry["video_id"] for entry in worst] == ["a&<b>", "half", "good"]
    expected_recall = evaluate_frames(truth[:1], truth[:1], GROUPED_VOCABULARY)["with_constraint"][
        "R@20"
    ]
    assert worst[2]["R@20"] == pytest.approx(expected_recall)
    links = re.findall(r'href="(.+?)">(.+?)</a>', (tmp_path / "out_worst/index.html").read_text())
    assert [name for _, name in links] == ["a&amp;&lt;b&gt;", "half"]
    assert '"name":"half"' in (page := (tmp_path / "out_worst" / links[1][0]).read_text())
    assert "video/mp4" in page and (tmp_path / "out_confusion.png").is_file()
    row = next(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    recall = read_results(tmp_path)["with_constraint"]["R@10"]
    assert float(row["R@10"]) == pytest.approx(recall, abs=1e-4)
    assert f"with constraint & {recall:.1f} &" in (tmp_path / "t.tex").read_text()
    assert run_evaluate("p.jsonl", "--table", "t.xlsx") == 2


def test_table_names_are_escaped(tmp_path):
    rows = [(r"=a_b & 5% \input{x}", [(1.25, 0.5), None, "[#$~]"])]
    for name in ("t.tex", "t.csv"):
        write_tables(name, [ResultTable("one\n\\two", ["R@10", "mR", "note"], rows)])
    lines = (tmp_path / "t.tex").read_text().splitlines()
    assert lines[0].startswith("% one \\two") and lines[1] == r"\begin{tabular}{lrrr}"
    name = r"=a\_b \& 5\% \textbackslash{}input\{x\}"
    assert lines[5] == name + r" & 1.2 $\pm$ 0.5 & - & {[}\#\$\textasciitilde{}] \\"
    with (tmp_path / "t.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["row"][:3], row["R@10"], row["R@10 std"]) == ("'=a", "1.25", "0.5")


def test_strip_shows_selected_frames_relations_as_text(tmp_path, capsys):
    truth = make_small_graph(1, presence=1)
    truth = replace(truth, predicates=("$x^$ <b>", *truth.predicates[1:]))
    write_graphs("truth.json", [truth])
    write_graphs("p.json", [truth.select_relations(truth.relation_predicate > 1)])
    with open_video_writer(tmp_path / "video1.mp4", 10) as writer:
        list(map(writer.write, render_graph_images(truth)))
    view = ["view", "p.json", "--truth", "truth.json", "--input", "video1.mp4", "--strip"]
    assert main([*view, "s.svg", "--frames", "4", "1"]) == 0
    root = ElementTree.parse("s.svg").getroot()
    texts = Counter(node.text for node in root.iterfind(".//{*}text"))
    drawn_predicates = truth.relation_predicate[np.isin(truth.relation_frame, [1, 4])]
    assert Counter(truth.predicates[index].replace("_", " ") for index in drawn_predicates) <= texts
    assert texts["frame 4, 0.4 s"] == texts["miss"] == 1 and len(root.findall(".//{*}image")) == 2
    assert main(["view", "p.json", "--strip", "s.pdf"]) == 0
    assert (tmp_path / "s.pdf").read_bytes().startswith(b"%PDF")
    assert_refused(capsys, main([*view, "s.svg", "--frames", "9"]), "no frame 9", "[4, 5]")
    assert_refused(capsys, main([*view, "s.docx"]), "SVG")
