"""`NewIndex`: the index of a shard that is about to be published.

It is made from the shard's local draft, so that nothing is read back from a bucket.
"""

import os
from typing import BinaryIO

from ultar_dataloader._core import IndexShape, RunOptions
from ultar_dataloader.shards.inputs import Inputs
from ultar_dataloader.shards.reports import refuse
from ultar_dataloader.storage.location import Location
from ultar_dataloader.storage.storage import Storage
from ultar_dataloader.util.temporaries import scratch_folder


class NewIndex:
    def __init__(self, draft: BinaryIO, *, group: str, key_rule: str) -> None:
        path, shape = (
            os.fsencode(draft.name),
            IndexShape("msgpack", group, (), False, True, key_rule),
        )
        with scratch_folder(os.path.dirname(path)) as scratch:
            options = RunOptions("force", shape=shape, out_dir=bytes(scratch), keeps_manifests=True)
            run = Inputs([path], None, Storage()).run(options, [path])
            refuse(run.failures())
            _, index_path, *self.facts = run.shards.at(0)
            with open(index_path, "rb") as file:
                self._content = file.read()
        self._outcome = run.as_delegated(0)

    def publish(self, shard: Location, storage: Storage) -> None:
        """Call it once the draft has become `shard`."""
        shard.at(shard.path + b".utix").write(self._content)
        # Told of the index, the indexer removes any manifest that lists an earlier shard here.
        inputs = Inputs([shard.path], None, storage)
        inputs.run(RunOptions(), inputs.paths, delegate=lambda *_: [self._outcome])
