"""Methods that learn the order of a page's items."""
