"""One reader for tables: `sources` finds their bytes, `reader` their cells, `values` types them."""
