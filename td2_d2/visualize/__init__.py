"""Annotated video, the viewer page and plots. Import each submodule directly."""
