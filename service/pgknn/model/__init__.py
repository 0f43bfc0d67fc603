"""Kept only so that estimators pickled by release 0.1 still load."""
