"""Sentence models: finding a model's files, and running it on ONNX Runtime. They need the extra `text`."""
