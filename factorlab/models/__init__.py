"""Models, the encoding of evidence and data, and the programs that answer queries on them."""
