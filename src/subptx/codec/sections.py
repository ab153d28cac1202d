"""Whole sections of code. No layer above knows the size of a word, or where its control code is."""

from collections.abc import Iterable
from functools import cache

from subptx.codec.decoding import Decoder, Reading
from subptx.codec.encoding import EncodeError, Encoder
from subptx.codec.memo import Memo
from subptx.ir import RAW, Control, Instruction, Operation
from subptx.target import controls, target_for
from subptx.target.tables import Tables


class Codec:
    """The decoder and encoder of one architecture. Whatever it decodes, it encodes to the same bytes."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._layout = layout = tables.layout
        self.offset_of, self.place_of, self.index_of = layout.offset_of, layout.place_of, layout.index_of
        self._control_at = tables.control_at
        self._control_mask = (1 << controls.WIDTH) - 1 << tables.control_at
        self._metadata_flag = tables.metadata_flag
        self._encoder = Encoder(tables)
        self.decoder = Decoder(tables, self._encoder)
        self._readings = Memo(self._read)
        self._words = Memo(self._encode_operation)
        self.controls = Memo(self._decode_control)
        self._control_bits = Memo(self._encode_control)

    def decode(self, code: bytes) -> list[Instruction]:
        """The instructions, tagged with their indices. A RAW one holds its control code too."""
        return self.decode_words(self._layout.unpack(code))

    def decode_words(self, words: Iterable[int], tags: Iterable[int] | None = None) -> list[Instruction]:
        """Decode instructions that are given as one number each. Their tags count up, unless given."""
        mask, readings, known = self._control_mask, self._readings, self.controls
        instructions, make = [], tuple.__new__  # twice as fast as a named tuple's own constructor
        for index, word in enumerate(words) if tags is None else zip(tags, words, strict=True):
            bits = word & mask
            reading = readings[word ^ bits]
            if reading and (control := known[bits, reading.controls, reading.reusable]):
                instructions.append(make(Instruction, (reading.operation, control, index)))
            else:
                instructions.append(self._with_metadata_flag(word, index) or self._with_phase(word, index))
        return instructions

    def may_be(self, word: int, opcode: str) -> bool:
        """False only if a word has another opcode. This decodes nothing."""
        return opcode in self._tables.opcodes_with_key(word & self._tables.key_mask)

    def _with_metadata_flag(self, word: int, index: int) -> Instruction | None:
        """The reading in which a bit outside the control code is a reuse flag."""
        if not word & self._metadata_flag:
            return None
        [(operation, control, _)] = self.decode_words([word ^ self._metadata_flag])
        if operation.opcode == RAW or "SP" not in operation.modifiers or control.yields:
            return None
        return Instruction(operation, control._replace(reuse=control.reuse | controls.METADATA_FLAG), index)

    def _with_phase(self, word: int, index: int) -> Instruction:
        """The reading in which some control bits are a modifier, or else the raw word."""
        bits = word & self._control_mask & ~(controls.PHASE << self._control_at)
        reading = self._readings[word ^ bits]
        control = reading and self.controls[bits, reading.controls, reading.reusable]
        if reading and control and not reading.operation.hidden & self._control_mask:
            return Instruction(reading.operation, control, index)
        return Instruction(Operation(RAW, hidden=word), tag=index)

    def encode(self, instructions: Iterable[Instruction]) -> bytes:
        """The code. Raises EncodeError for the first instruction that does not fit."""
        return self._layout.pack(self.encode_words(instructions))

    def encode_words(self, instructions: Iterable[Instruction]) -> list[int]:
        """Encode each instruction as one number. Any count will do, not only whole groups."""
        words: list[int] = []
        for operation, control, _ in instructions:
            try:
                word, legal, reusable = self._words[operation]
                if operation.opcode != RAW:
                    word |= self._control_bits[control, operation.opcode, legal, reusable]
            except EncodeError as error:
                raise EncodeError(error.reason, error.operand, len(words)) from None
            words.append(word)
        return words

    def end_of(self, index: int) -> int:
        """Where an instruction's own word ends. Its Relative operands count from there."""
        return self.offset_of(index) + self._layout.word_bytes

    def _encode_operation(self, operation: Operation) -> tuple[int, int, int]:
        if operation.hidden >> self._layout.bits:
            raise EncodeError(f"{operation.hidden:#x} does not fit in an instruction")
        if operation.opcode == RAW:
            return operation.hidden, 0, 0
        usual, spelling = self._encoder.encode(operation)
        word = usual ^ operation.hidden
        if operation.hidden and not self._says_the_same(word, usual):
            raise EncodeError(f"the hidden bits {operation.hidden:#x} would change this {operation.opcode}")
        return word, spelling.form.controls, spelling.reusable

    def _read(self, word: int) -> Reading | None:
        """Hidden bits are kept only beside a text that reads the same without them."""
        reading = self.decoder.decode(word)
        if reading and reading.operation.hidden:
            plain = self.decoder.decode(word ^ reading.operation.hidden)
            return reading if plain and plain.operation[:4] == reading.operation[:4] else None
        return reading

    def _says_the_same(self, word: int, usual: int) -> bool:
        one, other = self._readings[word], self._readings[usual]
        return bool(
            one
            and other
            and one.operation[:4] == other.operation[:4]
            and not (word ^ usual) & self._control_mask
        )

    def _decode_control(self, key: tuple[int, int, int]) -> Control | None:
        bits, legal, reusable = key
        control = controls.unpack(bits >> self._control_at, reusable, legal)
        misplaced = self._metadata_flag and control.reuse & controls.METADATA_FLAG
        return None if misplaced or controls.objection(control, legal, reusable) else control

    def _encode_control(self, key: tuple[Control, str, int, int]) -> int:
        control, opcode, legal, reusable = key
        if objection := controls.objection(control, legal, reusable):
            raise EncodeError(f"the control code of {opcode}: {objection}")
        if self._metadata_flag and control.reuse & controls.METADATA_FLAG:
            rest = control._replace(reuse=control.reuse ^ controls.METADATA_FLAG)
            return controls.pack(rest) << self._control_at | self._metadata_flag
        return controls.pack(control) << self._control_at


def codec_for(arch: str) -> Codec:
    """The codec of an architecture such as "sm_90a". Raises Unsupported if there is none."""
    return _codec_of(target_for(arch).tables)


_codec_of = cache(Codec)
