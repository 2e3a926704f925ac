"""Reading and writing object tracks: tables, MOT text and the exports of labeling tools."""

from .reader import TrackFile
from .track_format import TrackFormat
