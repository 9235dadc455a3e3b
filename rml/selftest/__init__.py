"""`rml-cli selftest`: checked traffic on each provider and card between a job's nodes.

Each rank of the launcher only directs. Daemons and checks run in processes of their own, with a
time limit, and the ranks compare notes through the launcher. So no fault of a fabric can stop them.
"""
