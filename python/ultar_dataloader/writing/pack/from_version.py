"""`pack --version`: a dataset's rows in their order, as plain shards."""

from ultar_dataloader.errors import PackError
from ultar_dataloader.shards.token_pair import is_pair
from ultar_dataloader.stream.stream import stream_of_rows
from ultar_dataloader.util.progress import progress
from ultar_dataloader.util.wording import quoted
from ultar_dataloader.views.distinct import Distinct
from ultar_dataloader.views.view import Part, View
from ultar_dataloader.writing import names
from ultar_dataloader.writing.members import members_of
from ultar_dataloader.writing.pack.ledger import Settings
from ultar_dataloader.writing.pack.output import Output, Summary
from ultar_dataloader.writing.series import PATTERN


def key_rule_of(view: View) -> str:
    """The rule by which the new shards can carry the keys. Those of token pairs are any text."""
    if not any(map(is_pair, view.base.shards.paths)):
        return view.base.key_rule(0)
    listings = Distinct(Part(view.base)).listings(keys=True)
    keys = (key for listing in listings for key in listing.keys)
    return "first-dot" if all(names.split(x + b".tok")[0] == x for x in keys) else "folder"


def pack_version(view: View, version: int, output: Output) -> Summary:
    """The rows that the folder has are those of a killed run."""
    settings: Settings = {"version": version, "identity": view.identity}
    paths = output.shards.paths
    is_unbroken = all(path.endswith(b"/" + PATTERN.encode() % i) for i, path in enumerate(paths))
    # After a purge, the count of its rows no longer tells where to go on.
    is_cut = bool(output.deleted) and output.row_count < view.row_count
    if paths and (output.ledger.settings != settings or not is_unbroken or is_cut):
        raise PackError(
            f"{str(output.folder)!r} has shards that are not the start of version {version}; "
            "choose a new folder"
        )
    output.ledger.begin(settings)
    if rows := range(output.row_count, view.row_count):
        key_rule = output.series.key_rule
        with stream_of_rows(view, rows) as samples, progress("packing", len(rows)) as advance:
            for sample in samples:
                key, members = members_of(sample, key_rule, is_copy=True)
                if output.is_deleted(key):
                    raise PackError(
                        f"{str(output.folder)!r}: a sample with the key {quoted(key)} was deleted "
                        "from it; delete that from SRC too, or choose a new folder"
                    )
                output.series.add(key, members)
                advance(1)
    output.series.finish()
    return output.summary(len(rows))
