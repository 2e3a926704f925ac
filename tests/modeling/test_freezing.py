import copy

import pytest
import torch
from samples import GROUPED_VOCABULARY

from td2_d2.config import load_config, set_vocabulary
from td2_d2.modeling.detector import build_detector
from td2_d2.modeling.detector.freezing import build_frozen_copy


@pytest.mark.parametrize("base", ["base/R_50_FPN.yaml", "base/legacy_R_101_C4.yaml"])
@pytest.mark.parametrize(("dtype", "max_error"), [(torch.bfloat16, 0.03), (torch.float32, 1e-5)])
@torch.no_grad()
def test_frozen_copy_matches_original_at_any_input_size(base, dtype, max_error):
    torch.manual_seed(0)
    sizes = ["MODEL.RESNETS.DEPTH", 50, "MODEL.RESNETS.RES2_OUT_CHANNELS", 32]
    cfg = load_config(base, [*sizes, "MODEL.RESNETS.WIDTH_PER_GROUP", 8, "MODEL.DEVICE", "cpu"])
    set_vocabulary(cfg, GROUPED_VOCABULARY)
    reference = build_detector(cfg).eval()
    for name, buffer in reference.named_buffers():
        if "norm" in name:
            buffer.uniform_(0.2, 0.6)
    frozen = build_frozen_copy(reference, dtype)

    def compute_relative_error(actual, expected):
        return (actual - expected).norm() / expected.norm().clamp_min(1e-9)

    for shape in ((1, 3, 64, 96), (3, 3, 128, 64), *([(1, 3, 75, 53)] if "C4" in base else [])):
        images = torch.randn(shape)
        maps = reference.backbone(images)
        frozen_maps = frozen.backbone(images.to(dtype, memory_format=torch.channels_last))
        assert (
            max(compute_relative_error(frozen_maps[name], maps[name]) for name in maps) < max_error
        )
        for count in (2, 0):
            boxes = [torch.tensor([[4.0, 4, 40, 50]] * count).view(-1, 4)] * len(images)
            features = reference.roi_heads.compute_object_features(maps, boxes)
            assert (
                compute_relative_error(
                    frozen.roi_heads.compute_object_features(frozen_maps, boxes), features
                )
                < max_error
            )

    copied_maps = copy.deepcopy(frozen).backbone(
        images.to(dtype, memory_format=torch.channels_last)
    )
    torch.testing.assert_close(copied_maps, frozen_maps)
