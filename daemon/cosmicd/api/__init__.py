"""Routes. They parse, call `jobs` or `streams`, and reply."""
