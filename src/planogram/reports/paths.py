"""Where a report may be written. Commands ask before they start on long work."""

import os
from pathlib import Path

from planogram.errors import InputError


def check_report_path(path: str | Path) -> None:
    path = Path(path).absolute()
    # The suffix also keeps a slip of the keyboard from writing over a log.
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so its name must end in .html, not {path.name}.")
    if path.is_dir():
        raise InputError(f"Cannot write {path}: a folder has that name. Choose another.")
    nearest = next(folder for folder in path.parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write {path}: {nearest} is not a folder that you may write in.")
