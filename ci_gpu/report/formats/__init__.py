"""The log, the step summary, JUnit, JSON and the metrics."""
