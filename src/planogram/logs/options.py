"""What a user can say about how a log is read. Models store it, and read later logs alike."""

from typing import Literal

import msgspec

Kind = Literal["number", "category", "list", "date", "text", "vector"]
Empty = Literal["zero", "unknown"]
METADATA_KEY = "planogram"  # where a Parquet file or Arrow table records its ReadOptions

ROLES = (
    "session_id",
    "page_id",
    "timestamp",
    "user_id",
    "item_id",
    "position",
    "initial_position",
    "shown",
    "hidden_at",
    "initial_score",
    "randomized",
    "layout",
    "allowed_layouts",
    "propensity",
    "variant",
)
# Outcomes by their name alone, in the order in which the default reward is chosen.
STANDARD_OUTCOMES = ("reward", "click", "revenue", "purchase")


class FileFormat(msgspec.Struct, frozen=True, kw_only=True):
    """Answers for text files that are ambiguous. They belong to a file, so no model keeps them."""

    encoding: Literal["utf-8", "utf-16", "latin-1"] = "utf-8"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True):
    """How to read a log's columns."""

    columns: dict[str, str] = {}  # role or standard outcome -> the log's name for it
    ignore: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # kept as features, whatever they look like
    outcomes: tuple[str, ...] = ()  # beyond the standard ones
    empty: dict[str, Empty] = {}  # what an outcome's empty cell means
    kinds: dict[str, Kind] = {}  # forced; a model passes those that it trained with

    def over(self, remembered: "ReadOptions") -> "ReadOptions":
        """These options, with the gaps filled from a model's. Its kinds always win."""
        taken = set(self.columns.values())
        columns = {role: name for role, name in remembered.columns.items() if name not in taken}
        return ReadOptions(
            columns=columns | self.columns,
            ignore=_joined(self.ignore, remembered.ignore, self.features + self.outcomes),
            features=_joined(self.features, remembered.features, self.ignore + self.outcomes),
            outcomes=_joined(self.outcomes, remembered.outcomes, self.ignore + self.features),
            empty=remembered.empty | self.empty,
            kinds=self.kinds | remembered.kinds,
        )


def _joined(
    own: tuple[str, ...], remembered: tuple[str, ...], overruled: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*own, *(name for name in remembered if name not in overruled)]))
