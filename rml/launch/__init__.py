"""`rml-cli run`: daemons and copies of a program, started and torn down together."""
