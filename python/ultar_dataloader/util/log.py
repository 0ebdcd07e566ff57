"""What a user should read although nothing has failed: the package's log, and its warnings."""

import warnings
from typing import TYPE_CHECKING

from ultar_dataloader.errors import UltarWarning

if TYPE_CHECKING:
    from logging import Logger


def logger() -> "Logger":
    import logging  # It would add a tenth to the import of the package.

    return logging.getLogger("ultar_dataloader")


def tell(message: str) -> None:
    """Logs at the level that shows on standard error if logging has not been set up."""
    logger().warning("%s", message)


def warn(message: str) -> None:
    """For a warning that no one line of the user's has caused."""
    warnings.warn(message, UltarWarning, stacklevel=2)
