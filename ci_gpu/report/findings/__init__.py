"""The words of each finding."""
