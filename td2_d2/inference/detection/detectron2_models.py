"""Named detectors that need Detectron2: those of its model zoo, and trained Faster R-CNNs."""

from collections.abc import Sequence
from pathlib import Path

import detectron2
import numpy as np
import torch
from detectron2.config import CfgNode, LazyConfig, get_cfg, instantiate
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from torch import Tensor, nn

from ...checkpoint import model_directory
from ...checkpoint.matching import match_weights
from ...checkpoint.pretrained import read_pretrained
from ...config import get_vocabulary
from ...errors import InputError, prefix_input_errors
from ...modeling import is_detector
from ...modeling.building import guard_model_construction
from ...utils.private_apis import read_zoo_urls

MODEL_ZOO = Path(detectron2.__file__).parent / "model_zoo"


class Detectron2Detector:
    """Any Detectron2 model that predicts boxes.

    Args:
        net: the model, without its weights loaded.
        source: the path or URL of its weights.
        classes: its class names.
        resize, image_format: the resizing and the channel order (RGB or BGR) of its input.
    """

    def __init__(
        self,
        net: nn.Module,
        source: str,
        classes: Sequence[str],
        resize: ResizeShortestEdge,
        image_format: str,
    ) -> None:
        self._net, self.classes, self._resize = net.eval(), tuple(classes), resize
        weights = read_pretrained(source).state_dicts.get(model_directory.DETECTOR_FILE, {})
        with prefix_input_errors(source):
            net.load_state_dict(match_weights(net.state_dict(), weights))
        self._channels = slice(None, None, -1 if image_format == "RGB" else 1)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, source: str, classes: Sequence[str], min_score: float
    ) -> "Detectron2Detector":
        """Build a detector without mask and keypoint heads.

        Args:
            cfg: the model's config, which is modified.
            source: the path or URL of its weights.
            classes: its class names.
            min_score: detections below it are dropped.
        """
        cfg.MODEL.MASK_ON = cfg.MODEL.KEYPOINT_ON = False
        cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = cfg.MODEL.RETINANET.SCORE_THRESH_TEST = min_score
        with guard_model_construction():
            net = build_model(cfg)
        resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        return cls(net, source, classes, resize, cfg.INPUT.FORMAT)

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the boxes, scores and classes of each BGR image."""
        inputs = []
        for image in images:
            resized = self._resize.get_transform(image).apply_image(image)[..., self._channels]
            pixels = torch.from_numpy(resized.astype(np.float32)).permute(2, 0, 1)
            inputs.append({"image": pixels, "height": image.shape[0], "width": image.shape[1]})
        results = [output["instances"] for output in self._net(inputs)]
        return [
            (result.pred_boxes.tensor, result.scores, result.pred_classes) for result in results
        ]


def _load_lazy_zoo_detector(
    path: Path, url: str, device: str, min_score: float
) -> Detectron2Detector:
    """Load one of Detectron2's ``new_baselines``, which are Mask R-CNNs with Python configs."""
    lazy_cfg = LazyConfig.load(str(path))
    heads, test_loader = lazy_cfg.model.roi_heads, lazy_cfg.dataloader.test
    heads.mask_in_features = heads.mask_pooler = heads.mask_head = None
    heads.box_predictor.test_score_thresh = min_score
    net, (resize,) = (
        instantiate(lazy_cfg.model).to(device),
        instantiate(test_loader.mapper.augmentations),
    )
    classes = MetadataCatalog.get(test_loader.dataset.names).thing_classes
    return Detectron2Detector(net, url, classes, resize, test_loader.mapper.image_format)


def load_zoo_detector(name: str, device: str, min_score: float) -> Detectron2Detector:
    """Load a detector of Detectron2's model zoo.

    Args:
        name: the config's path in the model zoo.
        device: where it runs.
        min_score: detections below it are dropped.
    """
    stem, urls, cfg = name.rpartition(".")[0], read_zoo_urls(MODEL_ZOO), get_cfg()
    hint = "name one such as COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml"
    if stem not in urls:
        raise InputError(f"{name}: the model zoo has no such config with weights; {hint}")
    if not (path := MODEL_ZOO / "configs" / f"{stem}.yaml").is_file():
        return _load_lazy_zoo_detector(path.with_suffix(".py"), urls[stem], device, min_score)
    cfg.merge_from_file(str(path))
    if cfg.MODEL.LOAD_PROPOSALS or cfg.MODEL.META_ARCHITECTURE == "ProposalNetwork":
        raise InputError(f"{name}: this config is only one stage of a detector; {hint}")
    if cfg.MODEL.META_ARCHITECTURE == "PanopticFPN":
        cfg.MODEL.META_ARCHITECTURE = "GeneralizedRCNN"
    cfg.MODEL.DEVICE = device
    classes = MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).thing_classes
    return Detectron2Detector.from_config(cfg, urls[stem], classes, min_score)


def load_trained_detector(directory: str, device: str, min_score: float) -> Detectron2Detector:
    """Load the Faster R-CNN of a model directory.

    Args:
        directory: holds a detector, or a relation model that has one.
        device: where it runs.
        min_score: detections below it are dropped.
    """
    cfg = model_directory.read_config(directory)
    cfg.MODEL.DEVICE = device
    with prefix_input_errors(directory):
        if not is_detector(cfg):
            cfg.MODEL.META_ARCHITECTURE = "GeneralizedRCNN"
    return Detectron2Detector.from_config(cfg, directory, get_vocabulary(cfg).objects, min_score)
