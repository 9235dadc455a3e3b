"""How daemons first find each other: through a launcher, a shared folder or a host list."""

from rml.bootstrap.launcher import Launcher, Roster, default_node_name, open_launcher

__all__ = ["Launcher", "Roster", "default_node_name", "open_launcher"]
