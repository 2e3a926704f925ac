"""Layers and functions on tensors that do not depend on the config."""
