"""Helpers over Arrow: the column types, compute functions, and columns that are larger than memory."""
