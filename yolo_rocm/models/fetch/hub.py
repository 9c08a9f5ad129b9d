"""Models that are named `hf://owner/repo[@revision]/path/file.onnx`.

Importing `huggingface_hub` is slow, so only a download imports it.
"""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from yolo_rocm.errors import ModelError, SettingError, UnreachableError
from yolo_rocm.system.cache import locked, remove_folders, state_folder
from yolo_rocm.system.files import replacing, writing

log = logging.getLogger(__name__)

_PREFIX = "hf:/"  # With one slash, which is all that a pathlib.Path keeps.
_ADDRESS = re.compile(
    r"hf://?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<file>.+)",
    re.ASCII,
)
_DEFAULT_REVISION = "main"
_HASH = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")

_ADDRESS_FILE = "address.txt"
_BESIDE_FILE = "configs-fetched"
_FILES = "files"
_FOLDER_PATTERN = "[0-9a-f]" * 16


class _NoSuchFileError(ModelError):
    pass


@dataclass(frozen=True)
class HubAddress:
    repo: str
    revision: str
    file: str

    def __str__(self) -> str:
        pin = "" if self.revision == _DEFAULT_REVISION else f"@{quote(self.revision, safe='')}"
        return f"hf://{self.repo}{pin}/{self.file}"


def is_hub_address(text: str) -> bool:
    return text.startswith(_PREFIX)


def parse_hub_address(text: str) -> HubAddress:
    match = _ADDRESS.fullmatch(text)
    revision = unquote((match and match["revision"]) or _DEFAULT_REVISION)
    if not (match and _is_subpath(match["file"]) and _is_subpath(revision)):
        raise SettingError(
            f'"{text}" is not the address of a file on the Hugging Face hub.',
            "Write hf://owner/repo/path/file.onnx or hf://owner/repo@revision/path/file.onnx.",
        )
    if not match["file"].lower().endswith(".onnx"):
        raise ModelError(
            f"{text} is not an .onnx file. Nothing else is fetched, "
            "because a .pt or a .mxr can run code.",
            "Choose an .onnx file of that repository, or export one as models/README.md says.",
        )
    return HubAddress(match["repo"], revision, match["file"])


def pull(address: HubAddress) -> Path:
    """The model's file, downloaded unless it is already here."""
    path, folder = _path(address), _folder(address)
    with writing(folder):
        if path.is_file():
            return path
        check_online(str(address))
        with locked(folder.name):
            if not path.is_file():
                log.info("Fetching %s (licence: see %s/%s).", address, _endpoint(), address.repo)
                _download(address, folder)
    return path


def pull_beside(address: HubAddress, names: Iterable[str]) -> None:
    """Once, adds those of these files that lie in the model's folder or at its repository's top."""
    folder, done = _path(address).parent, _folder(address) / _BESIDE_FILE
    with writing(folder), locked(folder.parent.name):
        if done.exists():
            return
        check_online(f"What goes with {address}")
        for name in names:
            for file in dict.fromkeys([str(PurePosixPath(address.file).with_name(name)), name]):
                with suppress(_NoSuchFileError):
                    _fetch(replace(address, file=file), folder / name)
                    break
        done.touch()


def downloads() -> dict[HubAddress, Path]:
    records = _root().glob(f"{_FOLDER_PATTERN}/{_ADDRESS_FILE}")
    addresses = map(parse_hub_address, sorted(record.read_text("utf-8") for record in records))
    return {address: _path(address) for address in addresses if _path(address).is_file()}


def remove_downloads() -> int:
    """Returns the bytes freed."""
    return remove_folders(_root(), _FOLDER_PATTERN)


def check_online(name: str) -> None:
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        raise UnreachableError(
            f"{name} is not downloaded, and HF_HUB_OFFLINE is set.",
            "Unset it for one run, or pass a local file with --model.",
        )


def file_url(address: HubAddress) -> str:
    from huggingface_hub import hf_hub_url

    repo = address.repo
    try:
        return hf_hub_url(repo, address.file, revision=address.revision, endpoint=_endpoint())
    except ValueError as error:
        raise ModelError(f"The repository {repo} does not exist.", "Check its name.") from error


def _download(address: HubAddress, folder: Path) -> None:
    """`folder` appears only when the model and all its weights are in it."""
    scratch = folder.with_suffix(".partial")
    for stale in (folder, scratch):
        shutil.rmtree(stale, ignore_errors=True)
    file = PurePosixPath(address.file)
    model = scratch / _FILES / file.name
    with replacing(folder, scratch):
        commit = _fetch(address, model)  # The branch may move before the weights are fetched.
        for name in _checked_weight_files(model, address):
            weights = replace(address, revision=commit, file=str(file.parent / name))
            _fetch(weights, model.parent / name)
        (scratch / _ADDRESS_FILE).write_text(str(address), "utf-8")


def _checked_weight_files(path: Path, address: HubAddress) -> list[str]:
    from yolo_rocm.models.graph.builder import weight_files

    try:
        names = sorted({name.removeprefix("./") for name in weight_files(path)})
    except ModelError as error:
        raise ModelError(
            f"{address} is not an ONNX model, so it was discarded.", "Choose another file."
        ) from error
    for name in names:
        if not _is_subpath(name) or name == path.name:
            raise ModelError(
                f"{address} keeps its weights in {name!r}, which is not another file in its "
                "folder, so it was discarded.",
                "Choose another file.",
            )
    return names


def _fetch(address: HubAddress, target: Path) -> str:
    """Saves the file if it has the hash that the hub reports, and returns its commit."""
    from huggingface_hub import constants, get_hf_file_metadata
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    from yolo_rocm.system.download import REQUEST_ERRORS, TIMEOUT, download

    constants.HF_HUB_DISABLE_TELEMETRY = True
    url, headers = file_url(address), build_hf_headers(headers={"Accept": "*/*"})  # Not Xet.
    if not re.fullmatch(r"[!-~]*", os.environ.get("HF_TOKEN", "").strip()):
        raise SettingError("HF_TOKEN holds a character that no token has.", "Copy it again.")
    try:
        metadata = get_hf_file_metadata(url, headers=headers, timeout=TIMEOUT)  # type: ignore[arg-type]
    except REQUEST_ERRORS as error:
        raise _explain(error, address, url, "authorization" in headers) from None
    if not (metadata.etag and _HASH.fullmatch(metadata.etag)):
        raise ModelError(
            f"The server gave no hash for {address}, so a download cannot be checked.",
            "Check any proxy or HF_ENDPOINT mirror, or pass a local file with --model.",
        )
    # hf_hub_download checks no hash, logs signed URLs, and keeps Xet's state outside our cache.
    hint = "Try again, and check any proxy or HF_ENDPOINT mirror."
    download(url, metadata.etag, target, hint, headers)
    return metadata.commit_hash or address.revision


def _explain(error: Exception, address: HubAddress, url: str, has_token: bool) -> ModelError:
    from huggingface_hub import errors

    from yolo_rocm.system.download import download_error

    page = f"{_endpoint()}/{address.repo}"
    access = "check that HF_TOKEN is valid and may read it" if has_token else "set HF_TOKEN"
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return ModelError(f"{address.repo} is gated.", f"Accept its terms at {page}, and {access}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return ModelError(
            f'{address.repo} has no revision "{address.revision}".',
            f"Give a branch, tag or commit from {page}.",
        )
    # The hub answers 401 for a missing repository too, so as not to reveal the private ones.
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403):
        return ModelError(
            f"The repository {address.repo} does not exist, or is closed to you.",
            f"Check its name. If it is private, {access}.",
        )
    if status == 404:
        return _NoSuchFileError(f"There is no file {address}.", f"Check its path at {page}.")
    return download_error(url, error)


def _endpoint() -> str:
    from huggingface_hub import constants

    return constants.ENDPOINT or "https://huggingface.co"  # HF_ENDPOINT may be set but empty.


def _root() -> Path:
    return state_folder() / "downloads" / "hf"


def _folder(address: HubAddress) -> Path:
    return _root() / hashlib.sha256(str(address).encode()).hexdigest()[:16]


def _path(address: HubAddress) -> Path:
    return _folder(address) / _FILES / PurePosixPath(address.file).name


def _is_subpath(path: str) -> bool:
    """Whether joining it to a folder gives a path inside that folder."""
    return path.isprintable() and "\\" not in path and not {"", ".", ".."} & {*path.split("/")}
