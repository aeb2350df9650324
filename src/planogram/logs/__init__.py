"""Files and frames in, a checked Log out."""
