"""A rank whose launcher is the test: it allgathers, and takes orders, by its standard streams."""

import json
import sys

import rml
from rml.launch import embedded


def ask(value):
    print(json.dumps(value), flush=True)
    return json.loads(sys.stdin.readline())


try:
    daemons = embedded.start(int(sys.argv[1]), int(sys.argv[2]), ask)
except rml.Error as error:
    answer = {"error": str(error)}
else:
    client = rml.connect(f"rank-{sys.argv[1]}", daemons.socket)
    answer = {"job": daemons.job, "socket": daemons.socket, "address": client.address}
while True:
    answer = eval(ask(answer))
