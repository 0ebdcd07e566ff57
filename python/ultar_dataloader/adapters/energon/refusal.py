"""The error for a part of Energon that Ultar does not take the place of."""


def refusal(what: str, remedy: str = "") -> NotImplementedError:
    way_out = f"{remedy}, or import" if remedy else "import"
    return NotImplementedError(
        f"Ultar's adapter does not support {what}; {way_out} from megatron.energon for this dataset"
    )
