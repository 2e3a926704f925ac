"""The settings of the prediction pipeline's stages. Each field is a key under ``PIPELINE``.

A step is one sampled frame; see ``StepClock``.
"""

import math
from dataclasses import asdict, dataclass
from typing import Annotated

import msgspec
from fvcore.common.config import CfgNode

from ..errors import InputError
from ..utils.stages import Lookahead

_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Positive = Annotated[float, msgspec.Meta(gt=0)]
_NonNegative = Annotated[float, msgspec.Meta(ge=0)]
_FrameCount = Annotated[int, msgspec.Meta(ge=0, le=1024)]
_BoxNoise = tuple[_NonNegative, _NonNegative, _NonNegative, _NonNegative]


@dataclass(frozen=True)
class ShotSettings:
    """Settings of ``ShotDetector``.

    Attributes:
        threshold: a frame starts a shot if its motion-compensated difference from the previous
            frame, relative to the contrast, exceeds half of the previous difference by this much.
    """

    threshold: float = 0.45


@dataclass(frozen=True)
class KeyFrameSettings:
    """Settings of ``KeyFrameSelector``. ``MODEL.DETECTOR.KEY_FRAMES`` sets the interval.

    Attributes:
        max_frame_seconds: a longer gap between frames counts as several frames of the interval.
        noise_level: a pixel has changed if a channel differs by more than this, out of 255.
        min_changed_fraction: an image has changed if more than this fraction of its pixels have.
    """

    max_frame_seconds: _Positive = 0.17
    noise_level: int = 16
    min_changed_fraction: _Fraction = 0.001


@dataclass(frozen=True)
class DetectionSettings:
    """Settings of the duplicate removal that follows ``MODEL.DETECTOR.DUPLICATE_IOU``.

    A low-confidence box scores below ``MODEL.DETECTOR.SURE_SCORE``.

    Attributes:
        same_class_iou: a low-confidence box is removed above this IoU with a higher-scoring box of
            its class.
        other_class_iou: the same limit for a higher-scoring box of another class.
        person_iou: the IoU limit for two people if ``--relations`` has new predicates.
        max_low_confidence: the maximum number of low-confidence boxes in a frame.
    """

    same_class_iou: _Fraction = 0.4
    other_class_iou: _Fraction = 0.8
    person_iou: _Fraction = 0.85
    max_low_confidence: int = 20


@dataclass(frozen=True)
class TrackerSettings:
    """Settings of ``Tracker``.

    Attributes:
        lookahead: the frames by which a result is delayed, so that later ones confirm its tracks.
        live_lookahead: the same for live input and ``VideoStream``.
        max_interpolated_steps: a detector's track is interpolated across a gap up to this long.
        redetection_interval: the minimum frames between two detections outside key frames.
        flow_size: the longer side, in pixels, at which optical flow is computed.
    """

    lookahead: _FrameCount = 15
    live_lookahead: _FrameCount = 3
    max_interpolated_steps: int = 2
    redetection_interval: int = 9
    flow_size: int = 480

    def get_lookahead(self, is_live: bool) -> Lookahead:
        """Return the look-ahead of a live input or of a file."""
        return Lookahead(self.live_lookahead, 0) if is_live else Lookahead(self.lookahead, math.inf)


@dataclass(frozen=True)
class AssociationSettings:
    """Settings of ``Associator``.

    Each noise is the standard deviation, for one step, of a box's center x and y (in box sizes) and
    of the logarithms of its width and height. Costs are negative log-likelihoods.

    Attributes:
        measurement_noise: of a detected box.
        position_noise: of the motion that the velocity does not explain.
        velocity_noise: of the change in velocity.
        initial_velocity_noise: of a new track's velocity.
        size_offset: the fraction of the frame's diagonal that is added to each box's size, because
            small objects can move fast.
        degrees_of_freedom: of the Student's t distribution of the errors.
        max_deviations: the maximum distance of a box's center from its track's prediction.
        new_track_cost: a box starts a new track if every match costs more.
        box_score_cost: multiplies one minus the box's score.
        track_score_cost: multiplies one minus the track's average score.
        missed_step_cost: multiplies the logarithm of the steps since the track's last box.
        class_change_cost: added if the box's class differs from the track's.
        color_change_cost: multiplies one minus the similarity of the color histograms.
        score_update_rate: the weight of a new box in its track's average score.
        color_update_rate: the weight of a new box in its track's average histogram.
        min_camera_tracks: a shift of at least this many tracks is taken for camera motion.
        max_camera_tracks: the number of highest-scoring tracks that this estimate uses.
    """

    measurement_noise: tuple[_Positive, _Positive, _Positive, _Positive] = (0.05, 0.04, 0.12, 0.08)
    position_noise: _BoxNoise = (0.04, 0.03, 0.08, 0.04)
    velocity_noise: _BoxNoise = (0.04, 0.02, 0.0, 0.0)
    initial_velocity_noise: _BoxNoise = (0.3, 0.1, 0.0, 0.0)
    size_offset: float = 0.02
    degrees_of_freedom: _Positive = 3.0
    max_deviations: float = 10.0
    new_track_cost: float = 14.0
    box_score_cost: float = 4.0
    track_score_cost: float = 4.0
    missed_step_cost: float = 1.0
    class_change_cost: float = 6.0
    color_change_cost: float = 8.0
    score_update_rate: _Fraction = 0.5
    color_update_rate: _Fraction = 0.3
    min_camera_tracks: Annotated[int, msgspec.Meta(ge=1)] = 4
    max_camera_tracks: int = 24


@dataclass(frozen=True)
class NamingSettings:
    """Settings of ``TrackNamer``, which assigns the classes of ``--objects``.

    Attributes:
        crop_margin: the context around a box, as a fraction of its size.
        min_probability: the probability from which a track takes a requested class.
        detector_weight: the weight of the detector's logit, which is added to its own class.
        interval_growth: the factor by which a track's age grows from one crop to the next.
        max_interval: the maximum number of frames between two crops of a track.
        max_age: the number of frames after which a missing track's crops are discarded.
    """

    crop_margin: float = 0.1
    min_probability: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.4
    detector_weight: float = 0.5
    interval_growth: int = 3
    max_interval: int = 50
    max_age: int = 256


@dataclass(frozen=True)
class PipelineSettings:
    """The settings of all stages: the ``PIPELINE`` node of a config."""

    shots: ShotSettings = ShotSettings()
    key_frames: KeyFrameSettings = KeyFrameSettings()
    detection: DetectionSettings = DetectionSettings()
    tracker: TrackerSettings = TrackerSettings()
    association: AssociationSettings = AssociationSettings()
    naming: NamingSettings = NamingSettings()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "PipelineSettings":
        """Read and validate ``cfg.PIPELINE``."""
        fields = {
            stage.lower(): {key.lower(): value for key, value in node.items()}
            for stage, node in cfg.PIPELINE.items()
        }
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$")
            raise InputError(f"PIPELINE{path.rstrip('`').upper()} is invalid: {problem}") from None

    def to_config(self) -> dict[str, dict[str, object]]:
        """Return the content of the ``PIPELINE`` node."""
        return {
            stage.upper(): {key.upper(): value for key, value in fields.items()}
            for stage, fields in asdict(self).items()
        }
