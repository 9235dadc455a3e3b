"""Topics. A message goes from its origin down a tree of the nodes that subscribe to it.

- The origin gives each item a **stamp**, in one sequence for all its topics. A node takes stamps in
  rising order only, so an item may be sent again, down any tree.
- It also numbers the messages of each pattern. A jump in those numbers is the size of a loss.
- A node is served under its broadest patterns only, which are disjoint. So it gets one copy, and
  each of its subscriptions is fed by one stream from each origin.
"""
