"""From vendors' tables to bars: columns, symbols, zones and stamps, decided from evidence."""
