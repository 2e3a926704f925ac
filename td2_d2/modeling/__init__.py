"""Encoders, relation heads and ``VideoRelationNet``.

If Detectron2 is installed, importing this package registers the models and datasets with it.
"""

from ..utils.optional_dependencies import has_detectron2
from .encoders import ENCODER_REGISTRY, Encoder, FeatureShape
from .heads import RELATION_HEAD_REGISTRY, RelationHead
from .loss import RELATION_LOSS_REGISTRY
from .meta_arch import VideoRelationNet, is_detector

if has_detectron2():
    from detectron2.modeling import META_ARCH_REGISTRY

    from ..data import catalog
    from .encoders import rcnn

    META_ARCH_REGISTRY.register(VideoRelationNet)
