"""HTTP, state, exploration and the decision log."""
