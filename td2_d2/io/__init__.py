"""File formats. Nothing here imports Detectron2. Import each module by its own name."""
