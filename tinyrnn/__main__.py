"""`python -m tinyrnn` is the `tinyrnn` command."""

import sys

from tinyrnn.cli import main

if __name__ == "__main__":
    sys.exit(main())
