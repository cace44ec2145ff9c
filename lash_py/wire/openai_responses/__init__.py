"""The codec for OpenAI's Responses API, used without state on the server."""

from lash_py.wire.openai_responses._read import FORMAT, Decoder, read_parts
from lash_py.wire.openai_responses._write import Encoder, write_messages

__all__ = ["FORMAT", "Decoder", "Encoder", "read_parts", "write_messages"]
