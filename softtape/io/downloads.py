"""Download a file once, into a cache that all runs share."""

import hashlib
import os
import re
from contextlib import nullcontext
from datetime import date
from pathlib import Path
from urllib.parse import unquote, urlsplit

from softtape import progress
from softtape.errors import SofttapeError, require

MAX_FILE_BYTES = 32 * 10**9
_TIMEOUT_SECONDS = 30
_NAMES_KEPT = 6  # of a URL's host, folders and file, counted from its end
_ANNOUNCED: set[Path] = set()  # the cached copies that this process has made or told the user of


class NotFound(SofttapeError):
    """The server has no such file."""


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("SOFTTAPE_CACHE") or pooch.os_cache("softtape")).expanduser()


def cached_path(url: str, sha256: str | None = None) -> Path:
    """Where `url` is cached. The path ends as the URL does, since readers find a symbol there."""
    address = urlsplit(url)
    names = [address.hostname or "", *address.path.split("/")]
    names = [re.sub(r"[^\w.^=-]", "_", unquote(name)) for name in names]
    names = [name.lstrip(".")[-200:] for name in names if name.strip(".")]
    require(
        names[1:], f"{without_secrets(url)} names no file. Give the address of the file itself."
    )
    if sha256:  # The same content is the same file, from whichever server it came.
        return cache_folder() / sha256[:16] / names[-1]
    return cache_folder().joinpath(
        hashlib.sha256(url.encode()).hexdigest()[:16], *names[-_NAMES_KEPT:]
    )


def download(url: str, sha256: str | None = None, *, quiet: bool = False) -> Path:
    """Return the cached copy of `url`. A download is kept only if whole and matching `sha256`."""
    import pooch
    import requests

    def downloader(url: str, partial: str, _: object) -> None:
        _save(url, Path(partial), quiet=quiet)

    pooch.get_logger().setLevel("WARNING")
    try:
        path = cached_path(url, sha256)
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
    except requests.HTTPError as error:
        reply = error.response
        kind = NotFound if reply.status_code == 404 else SofttapeError
        raise kind(f"{without_secrets(url)} answered {reply.status_code} {reply.reason}.") from None
    except requests.RequestException as error:
        raise SofttapeError(
            f"{without_secrets(url)} could not be downloaded ({type(error).__name__}). Check the "
            "address and your connection, and run the same command again. Finished downloads are "
            "kept."
        ) from None
    except OSError as error:
        raise SofttapeError(
            f"Cannot save downloads in {cache_folder()} ({error.strerror or error}). Make room "
            "there, or set SOFTTAPE_CACHE to another folder."
        ) from None
    except ValueError as error:
        if "hash" not in str(error) or isinstance(error, SofttapeError):
            raise SofttapeError(str(error)) from None
        raise SofttapeError(
            f"{without_secrets(url)} does not have the SHA-256 {sha256}, so it was not kept. The "
            "download was damaged, or the file has changed at its source."
        ) from None
    return path


def local_copy(url: str) -> Path:
    """Download a file that the user gave by URL, or use the cached copy and say so once."""
    path = cached_path(url)
    if path.exists() and path not in _ANNOUNCED:
        day = date.fromtimestamp(path.stat().st_mtime)
        progress.remark(f"Using the copy downloaded on {day}. For a fresh one, delete {path}.")
    _ANNOUNCED.add(path)
    return download(url)


def _save(url: str, path: Path, *, quiet: bool) -> None:
    import requests

    too_large = (
        f"{without_secrets(url)} is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB a file."
    )
    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as reply, path.open("wb") as file:
        reply.raise_for_status()
        size = int(reply.headers.get("Content-Length", 0))
        require(size <= MAX_FILE_BYTES, too_large)
        bar = progress.bar("Downloading, in kB", size // 1000)
        with bar if size and not quiet else nullcontext(lambda _: None) as advance:
            shown = 0
            for chunk in reply.iter_content(1 << 16):
                file.write(chunk)
                require(file.tell() <= MAX_FILE_BYTES, too_large)
                # A reply that was compressed for the transfer unpacks to more than `size`.
                kilobytes = min(file.tell(), size) // 1000
                advance(kilobytes - shown)
                shown = kilobytes


def without_secrets(url: str) -> str:
    """Return the URL for messages and records, without a password or query, which may be secret."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)
