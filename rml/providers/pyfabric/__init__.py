"""pyfabric-cffi: the part of libfabric that rml needs, bound in cffi's API mode.

`library` loads the libfabric that `loading` chooses, `info` asks what it offers, `objects` opens
things, and `port` moves data through the C shim. Importing this package alone loads nothing.
"""
