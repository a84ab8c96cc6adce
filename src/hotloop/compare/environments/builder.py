"""Virtual environments that uv builds, and their cache.

The cache is ~/.cache/hotloop, which HOTLOOP_CACHE_DIR and XDG_CACHE_HOME move. Other settings of uv, such as
constraints or `exclude-newer`, give another environment. hotloop itself is not installed there.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hotloop.compare.environments import packages
from hotloop.compare.environments.installer import Installer, InstallError
from hotloop.extras import require
from hotloop.measure.text import redact

_LAYOUT = "environments-v1"
_READY = "hotloop-ready"
_ARCHIVES = ".whl", ".tar.gz", ".zip"
_FILE_OPTIONS = "-r", "-c", "-e"


@dataclass(frozen=True)
class Environment:
    folder: Path
    packages: dict[str, packages.Package]
    clashes: list[str]

    def variables(self) -> dict[str, str]:
        """As after `activate`."""
        kept = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return {**kept, "VIRTUAL_ENV": str(self.folder), "PATH": path}


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hotloop")
    return Path(os.environ.get("HOTLOOP_CACHE_DIR") or usual).absolute() / _LAYOUT


class Builder(contextlib.ExitStack):
    """Builds environments that share an interpreter and some packages. On exit it removes those that are not cached."""

    def __init__(
        self,
        python: str | None = None,
        extras: Sequence[str] = (),
        no_deps: Sequence[str] = (),
        *,
        rebuild: bool = False,
        allow_clashes: bool = False,
    ) -> None:
        super().__init__()
        self._extras = [word for spec in extras for word in split_specs(spec)]
        self._no_deps = [word for spec in no_deps for word in split_specs(spec)]
        self._rebuild, self._allow_clashes = rebuild, allow_clashes
        self._built: dict[str, Environment] = {}
        self.installer = Installer(python)

    def build(self, spec: str) -> Environment:
        if spec not in self._built:
            folder = self._folder([*split_specs(spec), *self._extras])
            found = packages.installed(str(folder / "bin/python"))
            _check_versions(split_specs(spec), found)
            self._built[spec] = Environment(folder, found, list(packages.clashes(found)))
        environment = self._built[spec]
        if environment.clashes and not self._allow_clashes:
            raise InstallError(
                f"In the environment for {spec or 'the command'}, {'; '.join(environment.clashes)}, so there is no "
                "telling which would run. Install the package that brings the unwanted one with --no-deps, or pass "
                "--allow-shared-files"
            )
        return environment

    def _folder(self, specs: list[str]) -> Path:
        cache = cache_folder()
        cache.mkdir(parents=True, exist_ok=True)
        settings = self.installer.fingerprint()
        # A path or an address can change under its name.
        if settings is None or not all(map(_is_from_index, (*specs, *self._no_deps))):
            folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="once-", dir=cache)), "env")
            self._install(folder, specs)
            return folder
        python = os.path.realpath(self.installer.python)
        request = [specs, self._no_deps, python, os.stat(python).st_mtime_ns, self.installer.sources, settings]
        request += [self.installer.compiles, sorted(self._local_files())]
        key = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]
        folder = cache / f"{re.sub(r'[^A-Za-z0-9.]+', '-', specs[0] if specs else 'empty')[:30]}-{key}"
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._rebuild or not ((folder / _READY).exists() and (folder / "bin/python").exists()):
                (folder / _READY).unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                self._install(folder, specs)
                (folder / _READY).touch()
        return folder

    def _install(self, folder: Path, specs: list[str]) -> None:
        try:
            self.installer.create(folder)
            if specs:
                self.installer.install(folder, specs)
            if self._no_deps:
                self.installer.install(folder, self._no_deps, with_dependencies=False)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _local_files(self) -> Iterator[tuple[str, int, int]]:
        """Part of the key, so that a wheel rebuilt in a local folder or index is installed again."""
        for source in self.installer.local_sources():
            pages = [source] if source.is_file() else source.glob("*/index.html")
            links = (page.parent / link for page in pages for link in _links(page))
            for path in (*source.glob("*"), *links):
                if path.name.endswith(_ARCHIVES) and path.exists():
                    yield str(path), path.stat().st_size, path.stat().st_ctime_ns


def split_specs(text: str) -> list[str]:
    """One requirement or path as it stands; otherwise several, divided by spaces."""
    if re.fullmatch(r"\w[\w.-]*", text) and any(Path(text, each).is_file() for each in ("pyproject.toml", "setup.py")):
        raise ValueError(f"Write ./{text} for the project in that folder, or '{text}>=0' for the package on the index.")
    if not text.startswith("-") and (os.path.exists(text) or _requirement(text)):
        return [text]
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"Cannot read the packages in {redact(text)}: {error}.") from None
    for word in words:
        if word.startswith("-") and word not in _FILE_OPTIONS:
            raise ValueError(
                f"{redact(word)} is no package. Only {', '.join(_FILE_OPTIONS)} may stand among packages; "
                "set the index in pip's or uv's configuration."
            )
    return words


def _requirement(text: str) -> Any:
    requirements = require("packaging.requirements", "measure")
    try:
        return requirements.Requirement(text)
    except requirements.InvalidRequirement:
        return None


def _check_versions(specs: Sequence[str], found: dict[str, packages.Package]) -> None:
    """The name of a variant must not promise a release that something else has replaced."""
    for wanted in filter(None, map(_requirement, specs)):
        package = found.get(packages.normalised(wanted.name))
        pinned = wanted.specifier and not wanted.marker
        if package and pinned and not wanted.specifier.contains(package.version, prereleases=True):
            raise InstallError(
                f"{wanted} was asked for, but {package.version} was installed. Take {wanted.name} out of --no-deps "
                "and of uv's overrides"
            )


def _is_from_index(spec: str) -> bool:
    return getattr(_requirement(spec), "url", "none") is None and not spec.endswith(_ARCHIVES)


def _links(page: Path) -> list[str]:
    links = re.findall(r"""href=["'](?:file://)?([^"'#]+)""", page.read_text(errors="replace"))
    return [unquote(link) for link in links]
