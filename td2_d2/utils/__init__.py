"""Infrastructure that is not specific to scene graphs. Import each module by its own name."""
