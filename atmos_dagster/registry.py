"""Immutable versions of a site's or a retrieval's model, and which of them is the champion.

A version is a folder that appears whole, by a rename, and holds the decision taken on it. So no crash can leave
the champion half replaced, and reading needs no lock.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from atmos_dagster import clock
from atmos_dagster.errors import DamagedError, InputError
from atmos_dagster.files import content_hash, fingerprint, read_json, write_json

FORMAT_VERSION = 1
CASES_FILE = "cases.npy"


@dataclass(frozen=True)
class Decision:
    promoted: bool
    reason: str


@dataclass(frozen=True)
class Version:
    folder: Path
    number: int
    created: str
    content: str  # a hash of the files and of `about`
    data_fingerprint: str
    settings: dict[str, Any]
    scores: dict[str, float]
    promoted: bool
    reason: str
    about: dict[str, Any]  # what its product needs in order to use it

    def checked_folder(self) -> Path:
        """Its folder, once its files are known to be those that were registered."""
        files = (path for path in self.folder.rglob("[!.]*") if path.is_file() and path.name != "version.json")
        hashes = {path.relative_to(self.folder).as_posix(): content_hash(path) for path in files}
        if fingerprint(hashes, self.about) != self.content:
            raise DamagedError(self.folder)
        return self.folder

    def __str__(self) -> str:
        return f"version {self.number} {'promoted' if self.promoted else 'not promoted'}: {self.reason}"


def challenge(champion: Version, measure: str, block: str, losses: tuple[float, float] | None, digits: int) -> Decision:
    """`losses` are the challenger's and the champion's on a block that both were kept from, if there is one."""
    if losses is None:
        return Decision(False, f"too few cases were kept from both it and version {champion.number} to compare them")
    compared = f"{measure} {losses[0]:.{digits}f} against version {champion.number}'s {losses[1]:.{digits}f}"
    return Decision(bool(losses[0] <= losses[1]), f"{compared}, on {block}")


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder, self._choice_path = folder, folder / "choice.json"

    def versions(self) -> list[Version]:
        """Oldest first."""
        found = []
        for path in self.folder.glob("v*/version.json"):
            saved = read_json(path)
            try:
                if saved.pop("format_version") > FORMAT_VERSION:
                    raise InputError(f"{path} was written by a newer atmos-dagster. Upgrade to read it.")
                found.append(Version(path.parent, **saved))
            except (AttributeError, KeyError, TypeError):
                raise DamagedError(path.parent) from None
        return sorted(found, key=lambda version: version.number)

    def champion(self) -> Version | None:
        """The last version promoted, unless the user has chosen one since."""
        choice = read_json(self._choice_path) if self._choice_path.exists() else {"number": 0, "newest": 0}
        return next(
            (
                each
                for each in reversed(self.versions())
                if (each.promoted and each.number > choice["newest"]) or each.number == choice["number"]
            ),
            None,
        )

    def choose(self, number: int | None) -> Version:
        """Make a version the champion: by default the last one promoted before the present champion."""
        versions, champion = self.versions(), self.champion()
        earlier = [each for each in versions if champion and each.promoted and each.number < champion.number]
        chosen = earlier[-1:] if number is None else [each for each in versions if each.number == number]
        if not chosen:
            raise InputError(
                f"{self.folder} has no {'earlier champion' if number is None else f'version {number}'}. "
                f"Its versions are: {', '.join(str(each.number) for each in versions) or 'none; run `atmos run`'}."
            )
        write_json(self._choice_path, {"number": chosen[0].number, "newest": versions[-1].number, "at": clock.now()})
        return chosen[0]

    def add(
        self, files: Mapping[str, Path], about: dict[str, Any], decision: Decision, *, settings: dict[str, Any],
        scores: dict[str, float], keep: int,
    ) -> Version:  # fmt: skip
        """Store `files` under their names as a new version, unless the newest is the same. Prunes the oldest."""
        versions, hashes = self.versions(), {name: content_hash(path) for name, path in files.items()}
        content = fingerprint(hashes, about)
        if not versions or versions[-1].content != content:
            number, staging = versions[-1].number + 1 if versions else 1, self.folder / ".staging"
            shutil.rmtree(staging, ignore_errors=True)
            for name, path in files.items():
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, staging / name)
            described = {"format_version": FORMAT_VERSION, "number": number, "created": clock.now(), "content": content}
            described |= {"data_fingerprint": hashes[CASES_FILE], "settings": settings, "scores": scores}
            write_json(staging / "version.json", described | vars(decision) | {"about": about})
            staging.rename(self.folder / f"v{number:04}")
        self._prune(keep)
        return self.versions()[-1]

    def _prune(self, keep: int) -> None:
        """Rejected challengers must not push out the champion, nor the version that a rollback would return to."""
        versions, champion = self.versions(), self.champion()
        lineage = [each for each in versions if champion and each.promoted and each.number < champion.number]
        for version in versions[:-keep]:
            if version != champion and version not in lineage[-1:]:
                shutil.rmtree(self.folder / ".staging", ignore_errors=True)
                shutil.rmtree(version.folder.rename(self.folder / ".staging"))
