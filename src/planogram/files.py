"""Writing that either completes or leaves what was there."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planogram.errors import InputError


@contextmanager
def replacing(target: str | Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; it becomes `target` if the block succeeds."""
    target = Path(target).absolute()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".planogram-", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}.") from error
    with scratch:
        draft = Path(scratch.name, target.name)
        yield draft
        if target.exists() and target.is_dir() != draft.is_dir():
            kind = "folder" if target.is_dir() else "file"
            raise InputError(f"Cannot write {target}: a {kind} has that name. Choose another.")
        if not target.is_dir():
            draft.replace(target)
            return
        # A rename cannot replace a full folder, so the old one steps aside first.
        former = target.rename(draft.with_name(f"{target.name}.former"))
        try:
            draft.rename(target)
        except BaseException:
            former.rename(target)
            raise
