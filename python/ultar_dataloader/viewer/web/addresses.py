"""Finds the row that a URL means. Rows move, so it goes by key and shard."""

from ultar_dataloader.util.wording import quoted, text_of
from ultar_dataloader.viewer.web import page_rows
from ultar_dataloader.viewer.web.history import Log
from ultar_dataloader.viewer.web.query import PageError, Query
from ultar_dataloader.viewer.web.viewed_dataset import ViewedDataset


def rows_of(viewed: ViewedDataset, query: Query) -> list[int]:
    """At least one. Beside a key, `row` only saves the search."""
    if "key" not in query.given:
        if not viewed.view.row_count:
            raise PageError("This dataset has no rows.", 404)
        return [query.whole("row", 0, most=viewed.view.row_count - 1)]
    key, shard = query.given["key"], query.given.get("shard")
    hint = query.whole("row", viewed.view.row_count)
    if shard and hint < viewed.view.row_count and viewed.shard_name(hint) == shard:
        (found,) = viewed.members([hint])
        if not isinstance(found, Exception) and text_of(found[0]) == key:
            return [hint]
    try:
        rows = (
            viewed.rows_in(shard, [key]).get(key) if shard else page_rows.rows_of_key(viewed, key)
        )
    except PageError as error:
        if error.status != 404:
            raise
        rows = None
    if not rows:
        raise _absence(viewed, query, key if shard else key.strip(), shard)
    return rows


def _absence(viewed: ViewedDataset, query: Query, key: str, shard: str | None) -> PageError:
    if log := Log.of(viewed):
        if number := log.deletion_of(key, shard):
            before = query.url("/sample", version=number - 1, key=key, shard=shard)
            return PageError(
                f"Version {number} deleted the sample {quoted(key)}.",
                404,
                (f"See it at version {number - 1}", before) if number > 1 else None,
            )
        if number := log.purge_of(key):
            link = "See that version", query.url("/history", change=number, version=None)
            return PageError(f"Version {number} purged the sample {quoted(key)}.", 404, link)
    place = f" of {quoted(shard)}" if shard else ""
    return PageError(f"No row{place} has the key {quoted(key)}.", 404)
