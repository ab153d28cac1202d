"""Machine code to instructions and back."""

from subptx.codec.encoding import EncodeError
from subptx.codec.sections import Codec, codec_for

__all__ = ["Codec", "EncodeError", "codec_for"]
