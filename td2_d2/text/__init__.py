"""English text processing: name formatting, verb inflection and the search query parser."""
