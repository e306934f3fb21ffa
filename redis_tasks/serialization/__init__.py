"""Converts values to JSON's types and back. A value that would arrive changed is rejected."""

from redis_tasks.serialization.hints import resolve, signature_of
from redis_tasks.serialization.tags import Codec, SerializationError, SizeLimit, pack, unpack
from redis_tasks.serialization.typed import codec_for, is_json_shaped

__all__ = [
    "Codec",
    "SerializationError",
    "SizeLimit",
    "codec_for",
    "is_json_shaped",
    "pack",
    "resolve",
    "signature_of",
    "unpack",
]
