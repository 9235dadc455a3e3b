"""Calls and tasks, beside gRPC, Ray, Dask and the standard library."""
