"""Rendered videos whose relations are determined by the image, and the demo that trains on them."""
