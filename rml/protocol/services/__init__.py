"""The directory that every daemon has a copy of, and the services that are listed in it."""
