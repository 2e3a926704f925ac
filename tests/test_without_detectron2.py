"""What ``pip install ".[predict]"`` supports.

tools/check_pip_install.sh runs these tests in such an environment. In any other, each subprocess
blocks the import of Detectron2.
"""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from footage_samples import write_clip

import td2_d2
from td2_d2 import read_graphs

TESTS = Path(__file__).parent
BLOCK_DETECTRON2 = "sys.modules['detectron2'] = None"
REMOVE_TORCHSCRIPT = "import torch, torchvision; del torch.jit.script"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(TESTS / "release_0_1_0/data", "data")
    write_clip(Path("clip.mp4"))


def run_script(code, setup=BLOCK_DETECTRON2):
    """Run code in which ``td2(...)`` runs a command and returns its exit status."""
    prelude = f"""
        import sys; sys.path.append({str(TESTS / "support")!r}); {setup}
        from td2_d2.cli.main import main
        def td2(*arguments):
            return main(list(map(str, arguments)))
    """
    command = [sys.executable, "-c", dedent(prelude) + dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_starter_detects_relations_in_real_footage(shared):
    video = str(shared / "data/clips/classroom.mp4")
    result = run_script(f"td2('predict', {video!r}, '--end', 2, '--output', 'graph.json')")
    if "could not be fetched" in result.stderr:
        pytest.skip(result.stderr)
    spans = td2_d2.to_dataframe(read_graphs("graph.json")[0])
    assert spans.query("predicate == 'sit_at'").subject_id.nunique() >= 2


def test_starter_predicts_and_its_graph_is_viewed_searched_and_evaluated():
    result = run_script("""
        detector = "footage_samples:detect_colors"
        assert td2("predict", "clip.mp4", "--detector", detector, "--output", "graph.json") == 0
        outputs = "--html", "a.html", "--video", "a.mp4"
        assert td2("view", "graph.json", "--input", "clip.mp4", *outputs) == 0
        assert td2("search", "graph.json", "hold") == 0
        files = "--truth", "data/test.jsonl.gz", "--predictions", "data/test.jsonl.gz"
        vocabulary = "--vocabulary", "data/vocabulary.json"
        assert td2("evaluate", "frames", *files, *vocabulary, "--output", "results.json") == 0

        from footage_samples import detect_colors, draw_sample_frame
        from td2_d2 import VideoPredictor
        stream = VideoPredictor().create_stream("camera")
        image = draw_sample_frame()
        print(*stream.update(image, 0, (*detect_colors(image), [7, 9])), sep="\\n")
    """)
    assert "person hold cell phone" in result.stdout
    assert "start person 7 hold cell phone 9" in result.stdout
    assert json.loads(Path("results.json").read_text())["no_constraint"]["R@20"] == 100


def test_label_proposes_spans():
    run_script("""
        from pathlib import Path
        from footage_samples import detect_colors
        from td2_d2.io.tracks import TrackFormat
        from td2_d2.labeling import server
        from td2_d2.labeling.proposals import Proposer
        from td2_d2.labeling.session import Session
        from td2_d2.labeling.store import Store
        session = Session(Store(Path(), TrackFormat()), Proposer(None, {"detector": detect_colors}))
        assert "hold" in {span.predicate for span in session.request_clip(0).result().clip.spans}
    """)


@pytest.mark.parametrize("release", ["release_0_1_0", "release_0_2_0"])
def test_released_model_gives_the_same_scores(release):
    run_script(f"""
        options = "--model", {str(TESTS / release / "boxes")!r}, "--all-scores"
        assert td2("predict", "data/test.jsonl.gz", *options, "--output", "a.json") == 0
    """)
    (actual,), (expected,) = read_graphs("a.json"), read_graphs(TESTS / release / "boxes.json.gz")
    np.testing.assert_allclose(actual.relation_score, expected.relation_score, atol=1e-5)


def test_every_packaged_head_and_a_custom_one_are_built():
    run_script("""
        import torch
        from td2_d2 import RELATION_HEAD_REGISTRY, RelationHead, load_config, read_graphs
        from td2_d2.config import set_vocabulary
        from td2_d2.io.graphs import read_vocabulary
        from td2_d2.modeling import VideoRelationNet

        @RELATION_HEAD_REGISTRY.register()
        class ConstantHead(RelationHead):
            def score_pairs(self, clips, objects):
                return torch.zeros(len(clips.pairs), len(self.vocabulary.predicates))

        for name, _ in RELATION_HEAD_REGISTRY:
            overrides = ["MODEL.RELATION_HEAD.NAME", name, "INPUT.FPS", 0]
            cfg = load_config("custom/td2_boxes.yaml", overrides)
            set_vocabulary(cfg, read_vocabulary("data/vocabulary.json"))
            record = {"graph": read_graphs("data/test.jsonl.gz")[0]}
            (output,) = VideoRelationNet(cfg).eval()([record])
            assert len(output["graph"].relation_score), name
    """)


@pytest.mark.parametrize(
    ("setup", "advice"),
    [(BLOCK_DETECTRON2, "not installed"), (REMOVE_TORCHSCRIPT, "install torch 2.6 to 2.15")],
    ids=["absent", "new_torch"],
)
def test_what_needs_detectron2_says_so_in_one_line(setup, advice):
    if setup == REMOVE_TORCHSCRIPT and not find_spec("detectron2"):
        pytest.skip("needs Detectron2")
    Path("plugin.py").write_text("import detectron2.modeling")
    predict = "predict clip.mp4 --output a.json"
    commands = [
        "train --config-file custom/td2_boxes.yaml --data data",
        "demo",
        "experiment grids/mvsgg.yaml --config-file custom/td2_boxes.yaml --data data --output grid",
        "convert sttran --detector a --relations b --task sgdet --output model",
        "prepare truth action_genome_test --output a.jsonl",
        "benchmark --quick",
        f"{predict} --model {TESTS}/release_0_1_0/pixels",
        f"{predict} --detector {TESTS}/release_0_1_0/pixels",
        f"{predict} --detector COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml",
        f"{predict} --import plugin.py",
    ]
    code = f"""
        for command in {commands}:
            assert td2(*command.split()) == 2, command
        try:
            from td2_d2 import RelationTrainer
        except ImportError as error:
            print(error, file=sys.stderr)
        assert td2(*{predict.split()}, "--detector", "footage_samples:detect_colors") == 0
    """
    lines = run_script(code, setup).stderr.splitlines()
    assert len(lines) == len(commands) + 1, lines
    assert all("needs Detectron2" in line and advice in line for line in lines), lines


def test_version_is_printed():
    result = subprocess.run([sys.executable, "-m", "td2_d2", "--version"], capture_output=True)
    assert result.stdout.decode().split() == ["td2", td2_d2.__version__]
