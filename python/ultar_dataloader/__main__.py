"""Run the `ultar-dataloader` command as `python -m ultar_dataloader`."""

import sys

from ultar_dataloader.cli import main

if __name__ == "__main__":
    sys.exit(main())
