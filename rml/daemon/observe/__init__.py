"""The log, the status and the metrics."""
