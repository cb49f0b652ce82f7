"""Download a file once, into a cache that all runs share."""

import hashlib
import os
import re
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from softtape import progress
from softtape.errors import SofttapeError, require

MAX_FILE_BYTES = 32 * 10**9
_CHUNK_BYTES = 64_000


class NotFound(SofttapeError):
    """The server has no such file."""


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("SOFTTAPE_CACHE") or pooch.os_cache("softtape")).expanduser()


def cached_path(url: str, sha256: str | None = None) -> Path:
    """The copy keeps the names of the file and its folder, since either may be its symbol."""
    names = [re.sub(r"[^\w.^=-]", "_", unquote(name)) for name in urlsplit(url).path.split("/")]
    names = [name.lstrip(".")[-200:] for name in names if name.strip(".")]
    require(names, f"{_public(url)} names no file. Give the address of the file itself.")
    if sha256:  # The same content is the same file, from whichever server it came.
        return cache_folder() / sha256[:16] / names[-1]
    return cache_folder().joinpath(hashlib.sha256(url.encode()).hexdigest()[:16], *names[-2:])


def download(url: str, sha256: str | None = None, *, quiet: bool = False) -> Path:
    """The cached copy of `url`. It appears only once it is whole, and has any given hash."""
    import pooch
    import requests

    pooch.get_logger().setLevel("WARNING")
    try:
        path = cached_path(url, sha256)
        with _Progress(_public(url), quiet) as shown:
            downloader = pooch.HTTPDownloader(progressbar=shown, chunk_size=_CHUNK_BYTES)
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
    except requests.HTTPError as error:
        reply = error.response
        kind = NotFound if reply.status_code == 404 else SofttapeError
        raise kind(f"{_public(url)} answered {reply.status_code} {reply.reason}.") from None
    except requests.RequestException as error:
        raise SofttapeError(
            f"{_public(url)} could not be downloaded ({type(error).__name__}). Check the address "
            "and your connection, and run the same command: it keeps the files that it has."
        ) from None
    except ValueError as error:
        if "hash" not in str(error) or isinstance(error, SofttapeError):
            raise SofttapeError(str(error)) from None
        raise SofttapeError(
            f"{_public(url)} does not have the SHA-256 {sha256}, so it was not kept. The download "
            "was damaged, or the file has changed at its source."
        ) from None
    return path


def local_copy(url: str) -> Path:
    """Download a file that a user named. An older copy is used, and is named once in a run."""
    path = cached_path(url)
    if path.exists() and path not in _NAMED:
        day = date.fromtimestamp(path.stat().st_mtime)
        progress.remark(f"Using the copy downloaded on {day}. For a fresh one, delete {path}.")
    _NAMED.add(path)
    return download(url)


_NAMED: set[Path] = set()


def _public(url: str) -> str:
    """An address may carry a password or a signed query, which no message repeats."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


class _Progress(ExitStack):
    """Our bar in the form that pooch drives. It sets `total` as soon as the server has answered."""

    def __init__(self, url: str, quiet: bool) -> None:
        super().__init__()
        self._url, self._quiet, self._kilobytes_left, self._bytes = url, quiet, 0, 0
        self._advance: Any = None

    def _begin(self, size: int) -> None:
        self._require_within_limit(size)
        if size and not self._quiet:
            self._kilobytes_left = size // 1000
            bar = progress.bar("Downloading, in kB", self._kilobytes_left)
            self._advance = self.enter_context(bar)

    total = property(fset=_begin)

    def update(self, size: int) -> None:
        self._bytes += min(size, _CHUNK_BYTES)  # At the end, pooch reports the whole size again.
        self._require_within_limit(self._bytes)
        if step := min(size // 1000, self._kilobytes_left):
            self._advance(step)
            self._kilobytes_left -= step

    def reset(self) -> None:
        pass

    def _require_within_limit(self, size: int) -> None:
        require(
            size <= MAX_FILE_BYTES,
            f"{self._url} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB a file.",
        )
