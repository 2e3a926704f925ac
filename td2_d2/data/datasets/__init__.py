"""One reader for each label source, and their shared code. None of them imports torch."""
