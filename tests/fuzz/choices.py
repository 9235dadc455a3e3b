"""A fuzzer's input, read as a series of choices. Past its end every choice is the first."""


class Choices:
    def __init__(self, data):
        self._data, self._at = data, 0

    def __bool__(self):
        return self._at < len(self._data)

    def bytes(self, count):
        self._at += count
        return self._data[self._at - count : self._at].ljust(count, b"\0")

    def number(self, size=1):
        return int.from_bytes(self.bytes(size), "little")

    def of(self, options):
        return options[self.number() % len(options)]
