"""How far to trust a prediction: held-out rows, raw scores, calibrations and details."""
