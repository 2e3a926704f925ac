"""One small module per ``td2`` command."""
