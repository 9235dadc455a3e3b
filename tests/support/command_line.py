"""Running rml-cli as a user would: in a pipe, or on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import sys
import termios

CLI = [sys.executable, "-m", "rml_cli"]
PATIENCE = 60


def environment(node, **more):
    socket = node.socket if node else "/nonexistent/rmld.sock"
    inherited = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    return {**inherited, "RML_SOCKET": socket, "TERM": "xterm", **more}


@contextlib.contextmanager
def started(node, *arguments, env=None, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    streams.setdefault("stdin", subprocess.DEVNULL)
    command = [*CLI, *map(str, arguments)]
    with subprocess.Popen(command, env=environment(node, **(env or {})), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def cli(node, *arguments, input=None, status=0, **options):
    """Standard output if the command succeeds; if it is to fail, its one line of complaint."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    with started(node, *arguments, **options) as process:
        out, err = process.communicate(input, timeout=PATIENCE)
    assert process.returncode == status, err
    if status == 0:
        assert err == b""
        return out
    (line,) = err.decode().splitlines()
    assert line.startswith("rml-cli: ")
    return line


def cli_json(node, *arguments):
    return json.loads(cli(node, *arguments, "--json"))


class Terminal:
    """A pseudo-terminal to give a command as its streams."""

    def __init__(self, columns=100):
        self.near, self.far = pty.openpty()
        fcntl.ioctl(self.far, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        self.streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.far)
        self.shown = b""

    def read_until(self, text):
        while text not in self.shown:
            self.shown += os.read(self.near, 1 << 16)

    def read_to_end(self):
        os.close(self.far)
        with contextlib.suppress(OSError):  # EIO, once the command has closed its side
            while chunk := os.read(self.near, 1 << 16):
                self.shown += chunk
        os.close(self.near)
        return self.shown


def on_terminal(node, *arguments, columns=100, env=None):
    terminal = Terminal(columns)
    with started(node, *arguments, env=env, **terminal.streams) as process:
        shown = terminal.read_to_end()
        assert process.wait(PATIENCE) == 0, shown
    return shown


def post(node, name, *payloads, tag=0):
    with node.connect() as client:
        for payload in payloads:
            client.send(name, tag, payload)


def take(node, name):
    with node.connect(name) as client:
        return client.recv(timeout=PATIENCE)
