"""The load test: its plan, its workers and its verdict."""
