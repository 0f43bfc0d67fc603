"""What is told about a dataset: descriptions, evaluations, explanations, pictures and cleaning."""
