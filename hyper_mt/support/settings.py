"""Dataclass fields that double as command-line flags."""

from dataclasses import field
from typing import Any


def setting(default: Any, description: str) -> Any:
    """A field whose flag has this help text, in the form that fairseq reads too."""
    return field(default=default, metadata={"help": description})
