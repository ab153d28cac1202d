"""Random words of a form."""

from random import Random

from subptx.ir import ZERO
from subptx.target.fields import Field
from subptx.target.forms import Form


def random_word(form: Form, random: Random) -> int:
    """Any entry of each choice, any free bits and any numbers. The combination may be forbidden."""
    word = form.usual & ~form.free | random.getrandbits(form.free.bit_length()) & form.free
    for choice in form.choices:
        word = word & ~choice.mask | random.choice(list(choice.entries))
    for slot in form.slots:
        for field in slot.fields:
            word = word & ~field.mask | _random_number(field, random)
    return word


def _random_number(field: Field, random: Random) -> int:
    """Values that print in a special way come up often."""
    luck, bits = random.random(), None
    if luck < 0.25:
        bits = field.put(0 if field.zero is None else ZERO)
    elif luck < 0.35 and field.zero is None and not field.precision:
        bits = field.put(random.choice((1, 0xFF)))
    elif luck < 0.5 and field.zero is None and not field.precision:
        bits = field.put((1 << random.randrange(field.top + 1)) - random.getrandbits(1))
    return random.getrandbits(field.mask.bit_length()) & field.mask if bits is None else bits
