"""`python -m jaxspeech COMMAND`."""

import sys

from jaxspeech.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
