"""Datasets and their data loaders. Import each submodule explicitly."""
