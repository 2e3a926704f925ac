"""Object detectors, and the stages that run them."""
