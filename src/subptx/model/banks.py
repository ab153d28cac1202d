"""The register banks and the reuse cache."""

from subptx.ir import Access, File

BANKS = 2


def cells_of(access: Access) -> list[tuple[int, int]]:
    """The cells of the reuse cache, as (bank, slot), that a read passes through."""
    if access.write or access.file is not File.R or access.slot < 0:
        return []
    return [((access.number + k) % BANKS, access.slot) for k in range(min(access.width, BANKS))]
