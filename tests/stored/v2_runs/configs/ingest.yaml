calendar: null
timezone: null
stamp: null
symbol: null
date_order: null
column_order: null
on_conflict: refuse
open_repair: last_price
grid:
  min_share: 0.9
  keep_early_closes: false
  keep_suspensions: false
paths:
- a.csv
out: o
