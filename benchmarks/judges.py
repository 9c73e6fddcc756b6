"""Installs an outside judge that the tests use, and prints its Python: `python3 -m benchmarks.judges opencv4`."""

import sys

from benchmarks.harness import peer

REQUIREMENTS = {"opencv4": ["opencv-python-headless<5"]}

if __name__ == "__main__":
    print(peer(sys.argv[1], *REQUIREMENTS[sys.argv[1]]))
