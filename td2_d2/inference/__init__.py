"""Running a trained model on video: the predictor, its pipeline of stages, and its outputs."""

from .pipeline import VideoPipeline
from .predictor import VideoPredictor
from .stream import VideoStream
