"""The codec for Anthropic's Messages API."""

from lash_py.wire.anthropic._read import FORMAT, Decoder, read_parts
from lash_py.wire.anthropic._write import Encoder, write_messages

__all__ = ["FORMAT", "Decoder", "Encoder", "read_parts", "write_messages"]
