import subprocess
import sys
import tempfile

from tests.providers.stand_ins import build

with tempfile.TemporaryDirectory() as folder:
    sys.exit(subprocess.run(sys.argv[1:], env=build(folder)).returncode)
