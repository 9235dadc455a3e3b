"""Agreeing on the group that succeeds a group. `ballots` has the rules."""
