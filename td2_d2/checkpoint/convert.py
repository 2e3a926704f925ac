"""Converting the public checkpoints of STTran and derived projects to a model directory."""

from detectron2.modeling import build_model
from fvcore.common.registry import Registry

from .. import plugins
from ..config import load_config, set_vocabulary
from ..errors import InputError
from ..io.serialization.weights import Weights, read_weights
from ..io.sttran import from_sttran_layout
from ..structures.action_genome import ACTION_GENOME
from ..utils.file_io import StrPath, check_writable
from ..utils.registry import get_registry_entry
from . import model_directory
from .initialization import initialize_from_pretrained
from .model_directory import HEAD_FILE, get_state_dicts, load_state_dicts
from .pretrained import read_pretrained

CONVERTER_REGISTRY = Registry("CONVERTER")
"""Functions that map a checkpoint's weights and a task to a config file and the head's weights.

``td2 convert`` selects one by name. Their models use the detector ``faster_rcnn_ag.pth``.
"""


@CONVERTER_REGISTRY.register()
def sttran(weights: Weights, task: str) -> tuple[StrPath, Weights]:
    """Return the packaged config name and the head's weights for an STTran checkpoint.

    Args:
        weights: the checkpoint's state_dict.
        task: the task that it was trained for: predcls, sgcls or sgdet.
    """
    head = from_sttran_layout(weights)
    if task == "predcls":  # the checkpoint also contains an untrained object classifier
        head = {name: value for name, value in head.items() if not name.startswith("classifier.")}
    return f"action_genome/sttran_R_101_C4_{task}.yaml", head


def convert_checkpoints(
    project: str, detector: StrPath, relations: StrPath, task: str, output: StrPath
) -> None:
    """Convert a project's checkpoints to a model directory.

    Args:
        project: a name in ``CONVERTER_REGISTRY``.
        detector: the path of ``faster_rcnn_ag.pth``.
        relations: the path of the relation model's checkpoint.
        task: the task that it was trained for: predcls, sgcls or sgdet.
        output: the model directory to write, which must not contain a model.
    """
    converter = get_registry_entry(CONVERTER_REGISTRY, "the project", project)
    check_writable(output)
    model_directory.check_no_existing_model(output, "choose another --output")
    try:
        config, head = converter(read_weights(relations), task)
    except KeyError as error:
        raise InputError(
            f"{relations}: missing key {error}; give a checkpoint of {project}"
        ) from None
    cfg = load_config(config, ["MODEL.DEVICE", "cpu"])
    pretrained = read_pretrained(str(detector))
    pretrained.apply_to_config(cfg)
    if not cfg.MODEL.DETECTOR.LEGACY:
        raise InputError(
            f"{detector}: its layout differs from faster_rcnn_ag.pth; pass that file as --detector"
        )
    set_vocabulary(cfg, ACTION_GENOME)
    model = build_model(cfg)
    initialize_from_pretrained(model, pretrained, cfg)
    head["predicate_counts"] = model.head.predicate_counts
    load_state_dicts(model, get_state_dicts(model) | {HEAD_FILE: head}, relations)
    model_directory.write_config_files(output, cfg)
    # 0.9 is the threshold of STTran's semi constraint.
    info = model_directory.ModelInfo(thresholds=0.9, imports=plugins.get_plugin_names())
    model_directory.write_model(output, get_state_dicts(model), info)
