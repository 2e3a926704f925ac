"""The frame-level and video-level evaluation protocols, in NumPy.

``evaluators`` is not imported here, because it requires Detectron2.
"""

from .frame_recall import evaluate_frames
from .report import format_results
from .thresholds import fit_thresholds
from .video_relations import evaluate_videos
