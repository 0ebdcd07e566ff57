"""What a user should read although nothing is wrong."""


def tell(message: str) -> None:
    """Logs at the level that shows on standard error if logging has not been set up."""
    import logging  # It would add a tenth to the import of the package.

    logging.getLogger("ultar_dataloader").warning("%s", message)
