"""A calm simulated cluster, for tests that follow one script."""

from .clients import Client
from .fabric import World


class Rig(World):
    def __init__(self, names="ab", providers=("plain",), **settings):
        super().__init__(**settings)
        self.letters = []
        for name in names:
            self.boot(name, providers)
        self.until(self.all_up)

    def client(self, node, name="x", reading=False):
        client = Client(self.hosts[node], name, self.letters)
        if reading:
            client.read_everything()
        return client

    def until(self, condition, seconds=10):
        self.run_until(condition, seconds, "it did not happen in time")

    def until_taken(self, *letters, seconds=10):
        """The client that takes a letter checks its bytes and its order."""
        self.until(lambda: all(letter.fate == "taken" for letter in letters), seconds)
