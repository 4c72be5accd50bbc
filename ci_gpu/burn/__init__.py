"""The load test: its plan, its workers and the review of its results."""
