"""Which of the installed modules an environment built from a list of requirements would lack."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tinyrnn.teach.sandbox import get_package_directories, list_import_paths

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from packaging.requirements import Requirement


def list_blocked_modules(base_requirements: Sequence[str], requirements_path: Path) -> list[str]:
    """Return the installed top-level modules outside the requirements' dependency closure."""
    from importlib import metadata

    from packaging.requirements import Requirement  # a dependency of pytest

    pending_requirements = [
        *map(Requirement, base_requirements),
        *_read_requirements(requirements_path),
    ]
    allowed_modules = {*sys.stdlib_module_names, *get_package_directories()}
    visited = set()
    while pending_requirements:
        requirement = pending_requirements.pop()
        if (key := (requirement.name, frozenset(requirement.extras))) in visited:
            continue
        visited.add(key)
        try:
            distribution = metadata.distribution(requirement.name)
        except metadata.PackageNotFoundError:  # so nothing here imports it
            continue
        allowed_modules |= _list_top_level_names(distribution)
        for dependency in map(Requirement, distribution.requires or ()):
            marker, extras = dependency.marker, ["", *requirement.extras]
            if marker is None or any(marker.evaluate({"extra": extra}) for extra in extras):
                pending_requirements.append(dependency)
    installed_modules = {
        entry.name.partition(".")[0]
        for directory in map(Path, list_import_paths())
        if any(directory.glob("*.*-info"))
        for entry in directory.iterdir()
    }
    return sorted(filter(str.isidentifier, installed_modules - allowed_modules))


def _read_requirements(path: Path) -> list[Requirement]:
    """Return the requirements in `path` that apply on Linux, and check that they are installed."""
    from importlib import metadata

    from packaging.requirements import InvalidRequirement, Requirement

    requirements = []
    lines = path.read_text("utf-8-sig").splitlines() if path.exists() else []
    for line_number, line in enumerate(lines, 1):
        text = re.sub(r"(^|\s)#.*", "", line).strip()
        if not text or text.startswith(("--index-url", "--extra-index-url")):
            continue
        location = f"{path.name}, line {line_number}"
        try:
            requirement = Requirement(text)
            linux = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
            if requirement.marker and not requirement.marker.evaluate(linux):
                continue
            version = metadata.version(requirement.name)
        except InvalidRequirement as error:
            raise ValueError(f"{location}: {text!r} is not a requirement specifier") from error
        except metadata.PackageNotFoundError as error:
            raise ValueError(f"{location}: install {text} here, to test the autograder") from error
        if not requirement.specifier.contains(version, prereleases=True):
            raise ValueError(f"{location}: {text} is required, but {version} is installed here")
        requirements.append(requirement)
    return requirements


def _list_top_level_names(distribution: Distribution) -> set[str]:
    names = {path.parts[0].partition(".")[0] for path in distribution.files or ()}
    return names | set((distribution.read_text("top_level.txt") or "").split())
