"""PTX as data: a parser and a printer, analyses, and the rewrites that `tune` tries."""
