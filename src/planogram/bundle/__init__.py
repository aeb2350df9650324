"""The saved model: write it, load it, run it."""
