"""A dataset's typed description, and how its columns become points: encoders, scaling and metric learning."""
