"""How a rewritten kernel is launched, where that differs from the program's own launch."""

from typing import NamedTuple

from subptx.ptx.guard import Configuration


class Geometry(NamedTuple):
    """The grid's extent along `axis` is multiplied by `times`, and divided by `over`, rounding up."""

    axis: int = 0
    times: int = 1
    over: int = 1
    threads: int = 0  # of a block, all along x; 0 keeps the program's block

    def applied(self, launch: Configuration) -> Configuration:
        x, y, z = (
            -(-extent * self.times // self.over) if axis == self.axis else extent
            for axis, extent in enumerate(launch.grid)
        )
        return launch._replace(grid=(x, y, z), block=(self.threads, 1, 1) if self.threads else launch.block)
