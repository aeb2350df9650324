"""Published CSV and TSV files, whose dialect is known and whose columns are read by name."""

from collections.abc import Iterable
from pathlib import Path

from planogram.errors import InputError
from planogram.logs.database import literal
from planogram.logs.importers.job import Job, paths
from planogram.logs.names import listing


def read_table(
    job: Job, file: Path, separator: str, required: Iterable[str]
) -> tuple[str, list[str]]:
    """SQL for a file's cells as text, and its header. `count_rejects` finds the lines skipped."""
    quote = '"' if separator == "," else ""  # in the TSV files a quote is part of a title
    table = f"""read_csv({paths([file])}, sep = {literal(separator)}, quote = {literal(quote)},
        header = true, all_varchar = true, hive_partitioning = false, skip = 0,
        store_rejects = true, null_padding = {not quote}, sample_size = 200)"""
    header = list(job.database.types(f"FROM {table}"))
    if missing := [name for name in required if name not in header]:
        raise InputError(
            f"{file} lacks the column {missing[0]}, which the {job.format} format has. "
            f"Its columns are: {listing(header)}."
        )
    return table, header


def count_rejects(job: Job) -> None:
    lines = job.count("(SELECT DISTINCT scan_id, file_id, line FROM reject_errors)")
    job.dropped["malformed lines"] += lines
