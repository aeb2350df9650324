"""The largest log that is read, and the smallest that shows the effect of position."""

# Each is far above real use, so passing it means a fault.
MAX_COLUMNS = 2_000
MAX_ITEMS_IN_PAGE = 2_000
MAX_PAGES_IN_SESSION = 10_000
MAX_ROWS_OF_USER = 2_000_000  # a user's rows are held in memory together
MAX_LAYOUTS = 500

SHARD_ROWS = 250_000  # worked on at once

# Outcomes on randomized pages. Fewer leave a position curve less certain than assuming one does.
MIN_RANDOMIZED_HITS = 30
