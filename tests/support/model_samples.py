"""Tiny models, their inputs, and helpers that run ``td2 train`` on them."""

import json
from dataclasses import replace

import cv2
import numpy as np
import torch
from detectron2.modeling import build_model
from samples import GROUPED_VOCABULARY, make_random_graph

from td2_d2.cli.main import main
from td2_d2.config import load_config, set_vocabulary
from td2_d2.data.targets import attach_targets
from td2_d2.io.graphs import write_graphs
from td2_d2.io.serialization.weights import read_weights
from td2_d2.modeling import VideoRelationNet
from td2_d2.structures.clip import ClipFeatures
from td2_d2.utils.file_io import write_json

CONFIG = "custom/td2_boxes.yaml"
WIDTH, HEIGHT = 80, 60


def prefix_keys(prefix, **settings):
    return {f"{prefix}.{key}": value for key, value in settings.items()}


BOXES = {
    **prefix_keys("MODEL", DEVICE="cpu", PRECISION="float32"),
    **prefix_keys(
        "MODEL.RELATION_HEAD", OBJECT_WIDTH=4, UNION_WIDTH=8, UNION_CHANNELS=4, CLASS_WIDTH=4
    ),
    **prefix_keys("MODEL.DTRANS", WIDTH=8, HIDDEN=8, SELECTOR_WIDTH=4, TOP_K=3),
    **prefix_keys("MODEL.RTRANS", WIDTH=8, HIDDEN=8),
    **prefix_keys("INPUT", FRAME_STEP=1, WINDOW=8),
    **prefix_keys("SOLVER", IMS_PER_BATCH=2, EPOCHS=1, WARMUP_ITERS=0, BASE_LR=0.01),
    "DATALOADER.NUM_WORKERS": 0,
}
_NARROW_RESNET = prefix_keys(
    "MODEL.RESNETS", STEM_OUT_CHANNELS=4, RES2_OUT_CHANNELS=4, WIDTH_PER_GROUP=2
)
C4 = {
    **_NARROW_RESNET,
    **prefix_keys("MODEL", APPEARANCE=True, PIXEL_STD=[500.0] * 3),
    **prefix_keys("MODEL.RPN", PRE_NMS_TOPK_TEST=30, POST_NMS_TOPK_TEST=6, POST_NMS_TOPK_TRAIN=16),
    **prefix_keys("MODEL.ROI_HEADS", SCORE_THRESH_TEST=0.01, BATCH_SIZE_PER_IMAGE=8),
    **prefix_keys("INPUT", MIN_SIZE_TEST=HEIGHT, MIN_SIZE_TRAIN=[HEIGHT]),
    "MODEL.ANCHOR_GENERATOR.SIZES": [[16, 32]],
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 4,
    "MODEL.DETECTOR.UNION_SIDE": 2,
    "TEST.DETECTIONS_PER_IMAGE": 5,
}
FPN = C4 | {
    **prefix_keys("MODEL.FPN", IN_FEATURES=["res2", "res3", "res4", "res5"], OUT_CHANNELS=8),
    **prefix_keys("MODEL.ROI_HEADS", NAME="StandardROIHeads", IN_FEATURES=["p2", "p3", "p4", "p5"]),
    **prefix_keys("MODEL.ROI_BOX_HEAD", NAME="FastRCNNConvFCHead", NUM_FC=1, FC_DIM=16),
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5", "p6"],
}
LEGACY = C4 | {"MODEL.DETECTOR.LEGACY": True, "MODEL.PROPOSAL_GENERATOR.NAME": "LegacyRPN"}
DETECTOR = {"MODEL.META_ARCHITECTURE": "GeneralizedRCNN", "SOLVER.BASE_LR": 1e-4}
HEADS = {
    "td2": {},
    "unlinked": {"MODEL.DTRANS.LINKING": False, "MODEL.DTRANS.RADIUS": 1},
    "sttran": {"MODEL.RELATION_HEAD.NAME": "STTranHead", "MODEL.RTRANS.KIND": "sttran"},
    "frequency": {"MODEL.RELATION_HEAD.NAME": "FrequencyHead"},
}
NOISELESS = {"INPUT.BOX_JITTER": 0, "INPUT.TRACK_JITTER": 0, "MODEL.DTRANS.TOP_K": 0}
META = prefix_keys("META", ENABLED=True, ALPHA=0.05, QUERY=0.2, BIAS_TYPES=[])


def build_overrides(settings):
    """Return ``BOXES`` and ``settings`` as ``KEY VALUE`` command-line arguments."""
    return [str(argument) for item in (BOXES | settings).items() for argument in item]


def make_tiny_config(settings=None, vocabulary=GROUPED_VOCABULARY):
    """Return the unfrozen config of a tiny model.

    Args:
        settings: dotted config keys that override ``BOXES``.
        vocabulary: the classes and predicates.
    """
    cfg = load_config(CONFIG, build_overrides(settings or {}))
    set_vocabulary(cfg, vocabulary)
    return cfg


def build_tiny_model(settings=None, vocabulary=GROUPED_VOCABULARY) -> VideoRelationNet:
    """Build a tiny model with seeded random weights.

    Args:
        settings: dotted config keys that override ``BOXES``.
        vocabulary: the classes and predicates.
    """
    torch.manual_seed(0)
    return build_model(make_tiny_config(settings, vocabulary))


def make_small_graph(seed, vocabulary=GROUPED_VOCABULARY, **options):
    """Return a ``make_random_graph`` scaled to ``WIDTH`` x ``HEIGHT``.

    Args:
        seed, vocabulary, options: the arguments of ``make_random_graph``.
    """
    graph = make_random_graph(seed, vocabulary, **options)
    return replace(graph, width=WIDTH, height=HEIGHT, boxes=(graph.boxes / 4).round(2))


def render_graph_images(graph):
    """Return one noise image per frame, with each box filled in the color of its class."""
    rng = np.random.default_rng(list(graph.video_id.encode()))
    images = rng.integers(0, 100, (len(graph.frames), graph.height, graph.width, 3), np.uint8)
    for row, box, label in zip(graph.object_frame, graph.boxes.astype(int), graph.object_label):
        images[row, box[1] : box[3], box[0] : box[2], label % 3] = 255 - 30 * label
    return list(images)


def make_clip_features(graph, model=None, training=True):
    """Return a whole graph as one clip.

    Args:
        graph: the ground truth.
        model: supplies the vocabulary and, if it has a detector, the appearance features.
        training: encode in training mode, and attach the targets.
    """
    vocabulary = model.head.vocabulary if model else GROUPED_VOCABULARY
    clip = ClipFeatures.from_graph(graph)
    if model and model.detector:
        clip = model.encoder(render_graph_images(graph), clip, model.cfg.MODEL.TASK, training)
    else:
        clip = clip.paired(vocabulary.subject_index)
    return attach_targets(clip, {"graph": graph}, vocabulary) if training else clip


def write_data(directory, vocabulary=GROUPED_VOCABULARY, pixels=False, frames=4, **splits):
    """Write a ``--data`` directory, and return its path.

    Args:
        directory: the directory to write.
        vocabulary: the classes and predicates.
        pixels: also write each video's frames.
        frames: the number of frames in each generated graph.
        splits: for each split, a list of graphs or the number of graphs to generate.
    """
    write_json(directory / "vocabulary.json", vocabulary)
    for split_index, (name, graphs) in enumerate(splits.items()):
        if isinstance(graphs, int):
            graphs = [
                make_small_graph(100 * split_index + seed, vocabulary, frames=frames)
                for seed in range(graphs)
            ]
        write_graphs(directory / f"{name}.jsonl", graphs)
        for graph in graphs if pixels else ():
            (video := directory / "videos" / graph.video_id).mkdir(parents=True)
            for number, image in enumerate(render_graph_images(graph)):
                cv2.imwrite(str(video / f"{number}.png"), image)
    return directory


def build_train_argv(data, output, settings=None, *flags):
    """Return the command-line arguments of ``td2 train`` for a tiny model.

    Args:
        data, output: the ``--data`` directory and ``OUTPUT_DIR``.
        settings: dotted config keys that override ``BOXES``.
        flags: additional options, such as ``--resume``.
    """
    override_argv = build_overrides({"OUTPUT_DIR": output} | (settings or {}))
    return ["--config-file", CONFIG, "--data", str(data), *override_argv, *flags]


def run_train_command(*arguments):
    """Run ``td2 train`` with ``build_train_argv(*arguments)``, and return its exit status."""
    return main(["train", *build_train_argv(*arguments)])


def read_run_results(output, name="test"):
    """Return the content of a run's results.json.

    Args:
        output: the run's ``OUTPUT_DIR``.
        name: the test dataset's name.
    """
    return json.loads((output / "inference" / name / "results.json").read_text())


def assert_same_weights(first, second, tolerance=0.0):
    """Assert that two weights files have the same tensors.

    Args:
        first, second: the paths of the files.
        tolerance: the maximum absolute difference.
    """
    torch.testing.assert_close(read_weights(first), read_weights(second), rtol=0, atol=tolerance)


def assert_refused(capsys, status, *phrases, expected=2):
    """Assert that a command failed with an error message and no traceback.

    Args:
        capsys: pytest's fixture, which has captured the command's stderr.
        status, expected: the actual and the expected exit status.
        phrases: substrings that the message must contain.
    """
    message = capsys.readouterr().err
    assert status == expected, message
    assert "Traceback" not in message
    assert all(phrase in message for phrase in phrases), message
