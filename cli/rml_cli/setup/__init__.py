"""The commands that prepare a machine, and start a job."""
