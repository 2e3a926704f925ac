"""Model directories, checkpoints, pretrained weights and their conversion."""
