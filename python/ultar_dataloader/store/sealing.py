"""The format number of a store's files, their envelope, and the error for a damaged one."""

from ultar_dataloader.errors import DamagedStoreError, StoreError
from ultar_dataloader.versions.envelope import Envelope

FORMAT = 1


def damaged(label: str, cause: str) -> DamagedStoreError:
    remedy = (
        "restore it from a copy, or remove it and push again from a folder that has the version"
    )
    return DamagedStoreError._about(label, cause, remedy)


_ENVELOPE = Envelope(format=FORMAT, damaged=damaged, too_new=StoreError)
seal, unseal = _ENVELOPE.seal, _ENVELOPE.unseal
parse, check_format = _ENVELOPE.parse, _ENVELOPE.check_format
