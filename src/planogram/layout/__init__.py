"""Methods that learn which layout to show."""
