"""The commands that look at running daemons."""
