"""The end of a tiled kernel: C = alpha * sums + beta * D. With beta = 0, D is not read.

A thread holds quads of neighbouring columns, and stores them as such if C and D are aligned for that.
Otherwise each warp first deals its results out again through shared memory, so that its lanes store
neighbouring words: scattered words would each write part of a sector, which is several times slower.
"""

from collections.abc import Iterator
from typing import NamedTuple

from subptx.blas.tiles import FLOAT, LANE_COLUMNS, LANE_ROWS, QUAD, Tile
from subptx.blas.writer import Writer
from subptx.builder.values import Register, Term

_AT_ONCE = 4  # accesses, each of which takes a predicate


class Place(NamedTuple):
    """A thread's warp and lane, and the row and column of each in its grid."""

    warp: Register
    lane: Register
    lane_row: Register
    lane_column: Register
    warp_row: Register
    warp_column: Register


class Share(NamedTuple):
    """A thread's part of C: by their offsets from its first row and column, words or quads of results."""

    row: Register
    column: Register
    values: dict[int, dict[int, Register]]


class Epilogue:
    def __init__(
        self,
        w: Writer,
        tile: Tile,
        place: Place,
        shared: int,
        batch: Register,
        k_slice: Register,
        first_row: Register,
        first_column: Register,
    ) -> None:
        self.w, self.tile, self.place, self.shared, self.batch = w, tile, place, shared, batch
        self.c = w.uniform_address(w.batch_start("c", batch), k_slice, w.argument("c_slice"))
        self.warp_row = self.scaled(place.warp_row, tile.thread_rows * LANE_ROWS, first_row)
        self.warp_column = self.scaled(place.warp_column, tile.thread_columns * LANE_COLUMNS, first_column)

    def scaled(self, value: Register, factor: int, addend: Register) -> Register:
        result = self.w.register("scaled")
        self.w.IMAD(result, value, factor, "RZ")
        return self.w.plus(result, addend)

    def store(self, sums: list[Register]) -> None:
        """Column j of a row of sums lies in its word j ^ 1."""
        w, place, alpha, by_words = self.w, self.place, self.w.argument("alpha"), self.w.label("by words")
        quads = {}
        for i, row in enumerate(sums):
            results = w.register("results", len(row))
            for j, value in enumerate(results):
                w.FMUL(value, row[j ^ 1], alpha)
            quads[i // QUAD * QUAD * LANE_ROWS + i % QUAD] = {
                j * LANE_COLUMNS: results[j : j + QUAD] for j in range(0, len(row), QUAD)
            }
        w.BRA(by_words, when=w.holds("RZ", "EQ", w.argument("wide_c")))
        row, column = (
            self.scaled(place.lane_row, QUAD, self.warp_row),
            self.scaled(place.lane_column, QUAD, self.warp_column),
        )
        self.update(Share(row, column, quads), by_quads=True)
        w.place(by_words)
        self.update(
            Share(self.warp_row, w.plus(place.lane, self.warp_column), self.dealt(quads)), by_quads=False
        )

    def dealt(self, quads: dict[int, dict[int, Register]]) -> dict[int, dict[int, Register]]:
        """The stages are free by now, since the loop's last barrier came after its last useful load."""
        w, place, words = self.w, self.place, {}
        pitch, own = self.tile.thread_columns * LANE_COLUMNS * FLOAT, w.register("own")
        w.IMAD(own, place.warp, LANE_ROWS * pitch, "RZ")
        target = self.scaled(place.lane_column, QUAD * FLOAT, self.scaled(place.lane_row, pitch, own))
        source = self.scaled(place.lane, FLOAT, own)
        for row, of_row in quads.items():
            w.WARPSYNC.ALL()
            for column, quad in of_row.items():
                w.STS[128]([target, self.shared + column * FLOAT], quad)
            w.WARPSYNC.ALL()
            for lane_row in range(LANE_ROWS):
                words[row + lane_row * QUAD] = loaded = {column: w.register("word") for column in of_row}
                for column, word in loaded.items():
                    w.LDS(word, [source, self.shared + lane_row * pitch + column * FLOAT])
        return words

    def update(self, share: Share, by_quads: bool) -> None:
        w, beta, unread, stores = (
            self.w,
            self.w.argument("beta"),
            self.w.predicate("unread"),
            self.w.label("stores"),
        )
        load, store = (w.LDG.E[128], w.STG.E[128]) if by_quads else (w.LDG.E, w.STG.E)
        w.FSETP.EQ.AND(unread, "PT", "RZ", beta, "PT")
        w.BRA(stores, when=unread)
        for pieces in self.pieces(share, w.batch_start("d", self.batch), w.argument("d_row")):
            olds = [w.register("old", len(values)) for values, _, _ in pieces]
            for old, (_, address, inside) in zip(olds, pieces, strict=True):
                load(old, address, when=inside)
            for old, (values, _, _) in zip(olds, pieces, strict=True):
                for value, previous in zip(values, old, strict=True):
                    w.FFMA(value, previous, beta, value)
        w.place(stores)
        for pieces in self.pieces(share, self.c, w.argument("c_row")):
            for values, address, inside in pieces:
                store(address, values, when=inside)
        w.EXIT()

    def pieces(
        self, share: Share, corner: Register, stride: Register
    ) -> Iterator[list[tuple[Register, list[Term], Register]]]:
        """A few rows at a time: some results, their address, and whether that is inside C."""
        w, rows = self.w, list(share.values)
        rows_left, columns_left = w.plus(-share.row, w.argument("m")), w.plus(-share.column, w.argument("n"))
        start = w.element(corner, share.column)
        for some in (rows[at : at + _AT_ONCE] for at in range(0, len(rows), _AT_ONCE)):
            pointers = w.addresses(start, [w.plus(share.row, row) for row in some], stride)
            for column in share.values[some[0]]:
                inside = w.holds(columns_left, "GT", column)
                yield [
                    (
                        share.values[row][column],
                        [pointer, column * FLOAT],
                        w.holds(rows_left, "GT", row, inside),
                    )
                    for row, pointer in zip(some, pointers, strict=True)
                ]
