"""Schema, encoding and history: arrays in, arrays out."""
