"""Mixed models, of one response or of many."""
