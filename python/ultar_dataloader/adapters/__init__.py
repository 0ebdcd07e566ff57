"""Where Ultar meets training frameworks, one file for each. This one imports none of them."""

import sys


def refuse_second_split() -> None:
    """A stream that has split its rows calls this when a loop begins. No hook would tell us."""
    if "accelerate.data_loader" in sys.modules:
        from ultar_dataloader.adapters import accelerate

        accelerate.refuse_second_split()
