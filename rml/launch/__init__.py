"""Daemons that start and end with a job: that of `rml-cli run`, or of another launcher."""
