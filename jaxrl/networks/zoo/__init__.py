"""General networks that also stand alone: classifiers, a tagger, pixel heads and windows."""
