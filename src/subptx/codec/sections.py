"""Whole sections of code. The size of a word and the place of its control code are known only here."""

from collections.abc import Iterable
from functools import cache

from subptx.codec.decoding import Decoder
from subptx.codec.encoding import EncodeError, Encoder
from subptx.codec.memo import Memo
from subptx.errors import Error
from subptx.ir import RAW, Control, Instruction, Operation
from subptx.target import controls
from subptx.target.tables import Tables, tables_for


class Codec:
    """The decoder and encoder of one architecture. Whatever it decodes, it encodes to the same bytes."""

    def __init__(self, tables: Tables) -> None:
        self._size = tables.word_bytes
        self._control_at = tables.control_at
        self._control_mask = (1 << controls.WIDTH) - 1 << tables.control_at
        self._encoder = Encoder(tables)
        self._decoder = Decoder(tables, self._encoder)
        self._readings = Memo(self._decoder.decode)
        self._words = Memo(self._encode_operation)
        self._controls = Memo(self._decode_control)
        self._control_bits = Memo(self._encode_control)

    def decode(self, code: bytes) -> list[Instruction]:
        """The instructions, tagged with their indices. A RAW one holds its whole word, control code included."""
        size, mask, readings, known = self._size, self._control_mask, self._readings, self._controls
        if len(code) % size:
            raise Error(f"{len(code):,} bytes of code is not a whole number of {size}-byte instructions")
        instructions = []
        for index in range(len(code) // size):
            word = int.from_bytes(code[index * size : (index + 1) * size], "little")
            bits = word & mask
            reading = readings[word ^ bits]
            if reading and (control := known[bits, reading.controls, reading.reusable]):
                instructions.append(Instruction(reading.operation, control, index))
            else:
                instructions.append(Instruction(Operation(RAW, hidden=word), tag=index))
        return instructions

    def encode(self, instructions: Iterable[Instruction]) -> bytes:
        """The code. Raises EncodeError for the first instruction that does not fit."""
        words: list[bytes] = []
        for operation, control, _ in instructions:
            try:
                word, legal, reusable = self._words[operation]
                if operation.opcode != RAW:
                    word |= self._control_bits[control, operation.opcode, legal, reusable]
            except EncodeError as error:
                raise EncodeError(error.reason, error.operand, len(words)) from None
            words.append(word.to_bytes(self._size, "little"))
        return b"".join(words)

    def offset_of(self, index: int) -> int:
        """Where the instruction with this index starts, in bytes."""
        return index * self._size

    def index_of(self, offset: int) -> int:
        """The index of the instruction that holds this byte."""
        return offset // self._size

    def _encode_operation(self, operation: Operation) -> tuple[int, int, int]:
        if operation.hidden >> 8 * self._size:
            raise EncodeError(f"{operation.hidden:#x} does not fit in an instruction")
        if operation.opcode == RAW:
            return operation.hidden, 0, 0
        usual, spelling = self._encoder.encode(operation)
        word = usual ^ operation.hidden
        if operation.hidden and not self._says_the_same(word, usual):
            raise EncodeError(f"the hidden bits {operation.hidden:#x} would change this {operation.opcode}")
        return word, spelling.form.controls, spelling.reusable

    def _says_the_same(self, word: int, usual: int) -> bool:
        one, other = self._readings[word], self._readings[usual]
        return bool(
            one and other and one.operation[:4] == other.operation[:4] and not word & self._control_mask
        )

    def _decode_control(self, key: tuple[int, int, int]) -> Control | None:
        bits, legal, reusable = key
        control = controls.unpack(bits >> self._control_at, bool(reusable))
        return None if controls.objection(control, legal, reusable) else control

    def _encode_control(self, key: tuple[Control, str, int, int]) -> int:
        control, opcode, legal, reusable = key
        if objection := controls.objection(control, legal, reusable):
            raise EncodeError(f"the control code of {opcode}: {objection}")
        return controls.pack(control) << self._control_at


def codec_for(arch: str) -> Codec:
    """The codec of an architecture such as "sm_90a". Raises Unsupported if there is none."""
    return _codec_of(tables_for(arch))


_codec_of = cache(Codec)
