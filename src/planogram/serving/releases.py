"""The models that a server's workers should run, and those that they ran before.

Each release is a folder with its own copy of the bundles, so going back works after the originals
are overwritten. The last one by name is live, and workers look for it several times a second.
"""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from planogram.files import replacing
from planogram.serving.lineup import Lineup
from planogram.serving.messages import ConflictError, Text

KEPT_RELEASES = 5
_DESCRIPTION = "release.json"
Paths = Annotated[list[Text], msgspec.Meta(max_length=2)]


class Plan(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Folders of models on the server's machine, as `serve` takes them."""

    models: Paths = []
    variants: dict[str, Paths] = {}
    shares: dict[str, float] = {}
    experiment: Annotated[str, msgspec.Meta(max_length=64)] = ""

    def load(self) -> Lineup:
        name = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
        return Lineup(self.models, self.variants, self.shares, self.experiment, name)


class Release(msgspec.Struct, kw_only=True):
    release: str
    plan: Plan
    shares: dict[str, float]


class Releases:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def live(self) -> str:
        return self._names()[-1]

    def describe(self, name: str) -> Release:
        return msgspec.json.decode((self._folder / name / _DESCRIPTION).read_bytes(), type=Release)

    def publish(self, plan: Plan, lineup: Lineup) -> None:
        release = Release(release=str(lineup.release), plan=plan, shares=lineup.shares)
        with replacing(self._folder / release.release) as draft:
            draft.mkdir()
            for index, variant in enumerate(lineup.variants.values()):
                for model in variant.models:
                    model.save(draft / f"{index}-{model.manifest.task}")
            (draft / _DESCRIPTION).write_bytes(msgspec.json.encode(release))
        for old in self._names()[:-KEPT_RELEASES]:
            shutil.rmtree(self._folder / old, ignore_errors=True)

    def withdraw(self) -> None:
        """Make the release before the live one live."""
        *earlier, live = self._names()
        if not earlier:
            raise ConflictError("There is no earlier release to go back to.")
        shutil.rmtree((self._folder / live).rename(self._folder / f".{live}"))

    def load(self, name: str) -> Lineup:
        release = self.describe(name)
        variants = {
            variant: sorted((self._folder / name).glob(f"{index}-*"))
            for index, variant in enumerate(release.shares)
        }
        return Lineup((), variants, release.shares, release.plan.experiment, name)

    def _names(self) -> list[str]:
        return sorted(path.name for path in self._folder.iterdir() if path.name[0] != ".")
