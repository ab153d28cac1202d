"""Random kernels that are quick to compile, prove and emulate: a short loop, and one or two more statements.

Their statements are those of integer_kernels.py and wide_kernels.py, with the same promises.
"""

from tests.support.integer_kernels import IDIOMS, STEPS, IntegerWriter
from tests.support.random_kernels import MAX_DEPTH, MEMORY, SINGLE, RandomKernel


class _SmallWriter(IntegerWriter):
    blocks = 2

    def __init__(self, seed):
        super().__init__(seed)
        self.threads = self.dice.choice([32, 32, 64, 64, 128])
        self.row_words += 16 - self.factors - self.sums
        self.factors = self.sums = 8
        self.specialised, self.cluster = False, None

    def limit(self):
        """Some are made to spill."""
        return ".maxnreg 24" if self.dice.random() < 0.2 else super().limit()

    def parts(self):
        return [self.short_loop, *[self.shallow] * self.dice.choice([1, 1, 2])]

    def short_loop(self, depth, together):
        """Its trips are the same in all threads, or not."""

        def body(depth, together):
            self.emit(self.dice.choice(MEMORY))
            self.integers(depth, together)
            self.emit(self.dice.choice(["@{q} ", "@!{p} "]) + self.dice.choice(SINGLE))

        uniform = self.dice.random() < 0.6
        self.repeat(depth, "mov.u32 %i, %trips" if uniform else "and.b32 %i, {r}, 3", uniform, body)

    def shallow(self, _, together):
        """A statement of any kind, with at most one level of others within it."""
        kinds = self.statements(MAX_DEPTH - 2, together) | {self.integers: 2}
        self.dice.choices(list(kinds), list(kinds.values()))[0](MAX_DEPTH - 1, together)

    def block(self, depth, together):
        self.dice.choice([self.straight, self.straight, self.integers, self.per_thread])(depth, together)

    def integers(self, depth, together):
        self.idiom(self.dice.choice(IDIOMS))
        if self.dice.random() < 0.6:
            self.chain(self.dice.choices(STEPS, k=self.dice.randint(2, 5)))


def small_kernel(seed: int) -> RandomKernel:
    """The same kernel for the same seed."""
    return _SmallWriter(seed).finished()
