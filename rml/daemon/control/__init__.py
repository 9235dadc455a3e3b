"""The connections that carry membership."""
