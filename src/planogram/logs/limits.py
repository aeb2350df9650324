"""The largest log that is read. Each limit is far above real use, so passing it means a fault."""

MAX_COLUMNS = 2_000
MAX_ITEMS_IN_PAGE = 2_000
MAX_PAGES_IN_SESSION = 10_000
MAX_LAYOUTS = 500
