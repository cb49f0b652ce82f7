"""One reader for tables: `sources` finds files, `reader` opens their cells, `values` types them."""
