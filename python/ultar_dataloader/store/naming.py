"""What a file of a version is called in a store."""

import os

from ultar_dataloader.util.hashing import short_hash
from ultar_dataloader.versions.history import File


def key_of(name: str, file: File) -> str:
    """Files with one key share a recipe, and a placed index if they are shards."""
    words = [file.content, str(file.size)]
    if file.facts:
        words.append(str(file.facts[1]))
    # An ETag tells the contents of one object apart, but not two objects.
    if not file.content.startswith("sha256:"):
        words.append(name)
    return short_hash(os.fsencode(" ".join(words)))


def index_name(key: str) -> str:
    return f"indexes/{key}.utix"
