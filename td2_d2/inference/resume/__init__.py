"""Resumable prediction: the result cache and the run that writes the outputs."""
