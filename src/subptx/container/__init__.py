"""The file formats around machine code: ELF, .nv.info and DWARF. Nothing here knows an instruction."""
