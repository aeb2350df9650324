"""A re-ranker's schema and memory as files of its bundle."""

from collections.abc import Mapping

import pyarrow as pa

from planogram.arrays import Array
from planogram.bundle.archive import Manifest, pack_array, unpack_array
from planogram.features.counters import Counters
from planogram.features.memory import Memory
from planogram.features.pages import Pages
from planogram.features.schema import Facts, Schema
from planogram.features.vocabulary import Vocabulary


def pack_schema(schema: Schema) -> dict[str, bytes]:
    return _pack(
        item_vocabulary=schema.item_vocabulary.keys,
        context_vocabulary=schema.context_vocabulary.keys,
        item_projection=schema.item_projection,
        context_projection=schema.context_projection,
    )


def unpack_schema(manifest: Manifest, facts: Facts, files: Mapping[str, bytes]) -> Schema:
    vocabularies = map(Vocabulary, _unpack(files, "item_vocabulary", "context_vocabulary"))
    item_projection, context_projection = _unpack(files, "item_projection", "context_projection")
    return Schema(
        manifest.columns,
        manifest.reward,
        facts,
        next(vocabularies),
        next(vocabularies),
        item_projection,
        context_projection,
    )


def pack_memory(memory: Memory) -> dict[str, bytes]:
    return _pack(
        counted_items=memory.counters.items,
        counted_since=memory.counters.since,
        counted_cells=memory.counters.keys,
        counted_sums=memory.counters.sums.astype("f4"),
        # As plain bytes: the manifest's columns say what the records are.
        user_pages=memory.pages.pages.view("u1"),
        user_rows=memory.pages.rows.view("u1"),
    )


def unpack_memory(manifest: Manifest, files: Mapping[str, bytes]) -> Memory:
    counted = _unpack(files, "counted_items", "counted_since", "counted_cells", "counted_sums")
    pages, rows = _unpack(files, "user_pages", "user_rows")
    columns = manifest.columns
    return Memory(
        Counters(*counted), Pages(pages.view(columns.page_dtype), rows.view(columns.row_dtype))
    )


def _pack(**arrays: Array) -> dict[str, bytes]:
    files = {}
    for name, array in arrays.items():
        sink = pa.BufferOutputStream()
        with pa.CompressedOutputStream(sink, "lz4") as stream:
            stream.write(pack_array(array))
        files[_file_name(name)] = sink.getvalue().to_pybytes()
    return files


def _unpack(files: Mapping[str, bytes], *names: str) -> list[Array]:
    sources = (pa.BufferReader(files[_file_name(name)]) for name in names)
    return [unpack_array(pa.CompressedInputStream(source, "lz4").read()) for source in sources]


def _file_name(name: str) -> str:
    return f"{name.replace('_', '-')}.npy.lz4"
