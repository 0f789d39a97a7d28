"""Lets `python -m posterity` stand for the `posterity` command."""

import sys

from posterity.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
