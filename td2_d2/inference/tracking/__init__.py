"""Shot detection and multi-object tracking."""
