"""Reading and writing videos, frame directories and images."""
