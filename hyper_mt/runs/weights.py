"""The names that a `Transformer`'s weights have in a checkpoint."""

import re


def as_stored(name: str) -> str:
    stored = re.sub(r"^(encoder|decoder)\.", r"\1.stack.", name)
    return stored if stored != name else f"network.{name}"


def as_in_network(stored: str) -> str | None:
    """None for a weight that a fairseq model has beside its network."""
    name = re.sub(r"^(?:(encoder\.|decoder\.)stack|network)\.", r"\1", stored)
    return name if name != stored else None
