"""Parsers that turn a column of text into numbers, dates, booleans or vectors."""
