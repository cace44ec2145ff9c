"""Reading recordings and other tools' transcripts from files, as people really save them.

A path of `-` is standard input. Whatever cannot be read raises `FormatError`, with the file, the
line and the cause.
"""

from lash_drivers.files._load import (
    TornRecordingWarning,
    load,
    load_conversation,
    load_conversations,
    load_recording,
)
from lash_drivers.files._save import save_recording

__all__ = [
    "TornRecordingWarning",
    "load",
    "load_conversation",
    "load_conversations",
    "load_recording",
    "save_recording",
]
