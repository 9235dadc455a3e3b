"""Settings, and the files and places that they name."""
