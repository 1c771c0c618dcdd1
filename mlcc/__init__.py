"""MLCC makes training jobs take turns on the links that they share."""
