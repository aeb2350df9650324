"""Other systems' logs, converted to one Parquet table. Each format has a file of its own."""

import os
from pathlib import Path
from typing import Any

from planogram.errors import InputError
from planogram.files import replacing
from planogram.logs.database import blaming
from planogram.logs.importers import avito, dsjson, ga4, metarank, open_bandit, ubi
from planogram.logs.importers.job import Imported, Importer, Job
from planogram.logs.sources import find_files
from planogram.settings import choose, parse_settings

IMPORTERS: dict[str, Importer[Any]] = {
    "metarank": metarank.IMPORTER,
    "avito": avito.IMPORTER,
    "ubi": ubi.IMPORTER,
    "ga4": ga4.IMPORTER,
    "dsjson": dsjson.IMPORTER,
    "open-bandit": open_bandit.IMPORTER,
}


def import_log(
    format: str, source: str | os.PathLike[str], output: str | os.PathLike[str], **settings: Any
) -> Imported:
    """Convert a file, folder or glob of `format` to a log at `output`, and say what was dropped."""
    importer = choose("format", format, IMPORTERS)
    parsed = parse_settings(importer.settings, settings)
    files = find_files(source, importer.suffixes)
    output = Path(output)
    if output.suffix != ".parquet":
        raise InputError(f"An import is written as Parquet, so name it {output.stem}.parquet.")
    if output.resolve() in {file.resolve() for file in files}:
        raise InputError(f"{output} is among the files to import. Write the log somewhere else.")
    job = Job(format, str(source), files)
    try:
        with blaming(f"{source} as {format}"), replacing(output) as draft:
            return job.write(importer.convert(job, parsed), draft, output)
    finally:
        job.database.close()
