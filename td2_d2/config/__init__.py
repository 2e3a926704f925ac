"""td2_d2's config keys, and config loading that executes no code."""

from .checks import TASKS, check_device, get_detectron2_defaults, get_inference_task, is_rgb
from .defaults import add_td2_config
from .detector_profiles import get_detector_profile
from .loading import apply_overrides, apply_settings, find_config, load_config, read_settings
from .nodes import copy_with_settings, flatten_config, set_key
from .spans import get_span_settings
from .vocabulary import (
    copy_with_vocabulary,
    get_output_classes,
    get_thresholds,
    get_vocabulary,
    set_vocabulary,
)
