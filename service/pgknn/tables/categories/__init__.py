"""Categories and class labels: different spellings of one value, and words for a missing value."""
