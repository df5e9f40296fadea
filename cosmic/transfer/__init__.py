"""How files are moved, on both sides: one kind of list, one reader, one writer and their rules."""
