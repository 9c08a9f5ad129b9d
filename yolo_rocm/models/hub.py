"""Models that are named `hf://owner/repo[@revision]/path/file.onnx`."""

import hashlib
import logging
import os
import re
import shutil
from dataclasses import dataclass, replace
from email.message import Message
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from yolo_rocm.cache import locked, state_folder
from yolo_rocm.errors import ModelError, SettingError, UnreachableError
from yolo_rocm.storage import writing

if TYPE_CHECKING:
    from yolo_rocm.download import RefusedError


log = logging.getLogger(__name__)

_PREFIX = "hf:/"  # With one slash, which is all that a pathlib.Path keeps.
_ADDRESS = re.compile(
    r"hf://?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<file>.+)",
    re.ASCII,
)
_DEFAULT_REVISION = "main"

_HASH_ETAG = re.compile(r'(?:W/)?"?([0-9a-f]{64}|[0-9a-f]{40})"?')

_ADDRESS_FILE = "address.txt"
_FILES = "files"
_FOLDER_PATTERN = "[0-9a-f]" * 16


@dataclass(frozen=True)
class HubAddress:
    repo: str
    revision: str
    file: str

    def __str__(self) -> str:
        pin = "" if self.revision == _DEFAULT_REVISION else f"@{quote(self.revision, safe='')}"
        return f"hf://{self.repo}{pin}/{self.file}"

    @property
    def url_path(self) -> str:
        return f"{self.repo}/resolve/{quote(self.revision, safe='')}/{quote(self.file)}"


def is_hub_address(text: str) -> bool:
    return text.startswith(_PREFIX)


def parse_hub_address(text: str) -> HubAddress:
    match = _ADDRESS.fullmatch(text)
    revision = unquote((match and match["revision"]) or _DEFAULT_REVISION)
    if not (match and stays_inside(match["file"]) and stays_inside(revision)):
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


def stays_inside(path: str) -> bool:
    """Whether it names something below the folder that it is joined to."""
    return path.isprintable() and "\\" not in path and not {"", ".", ".."} & {*path.split("/")}


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def check_online(name: str) -> None:
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise UnreachableError(
            f"{name} is not downloaded, and HF_HUB_OFFLINE is set.",
            "Unset it for one run, or pass a local file with --model.",
        )


def fetch(address: HubAddress, target: Path) -> str:
    """Saves the file if it has the hash that the hub reports, and returns its commit."""
    from yolo_rocm.download import RefusedError, opened, save

    check_online(str(address))
    url, token = f"{endpoint()}/{address.url_path}", _token()
    try:
        with opened(url, token) as reply:
            hops = reply.headers
            if not _reported_hash(hops):  # Some mirrors tell it only in answer to a HEAD.
                with opened(url, token, "HEAD") as head:
                    hops = head.headers
            if not (expected := _reported_hash(hops)):
                raise ModelError(
                    f"The server gave no hash for {address}, so a download cannot be checked.",
                    "Check any proxy or HF_ENDPOINT mirror, or pass a local file with --model.",
                )
            save(reply, expected, target, "Try again, and check any proxy or HF_ENDPOINT mirror.")
    except RefusedError as error:
        raise _explained(error, address, bool(token)) from error
    return next(filter(None, (hop["X-Repo-Commit"] for hop in hops)), address.revision)


def _token() -> str:
    token = os.environ.get("HF_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):  # http.client would quote it in its own error.
        raise SettingError("HF_TOKEN holds a character that no token has.", "Copy it again.")
    return token


def _reported_hash(hops: list[Message]) -> str | None:
    """Only the hub's counts: a storage server's ETag can look like a SHA-256 and not be one."""
    tags = [hop["X-Linked-Etag"] for hop in hops]
    if hops[-1]["X-Repo-Commit"]:
        tags.append(hops[-1]["ETag"])
    match = _HASH_ETAG.fullmatch(next(filter(None, tags), ""))
    return match[1] if match else None


def _explained(error: "RefusedError", address: HubAddress, has_token: bool) -> ModelError:
    page = f"{endpoint()}/{address.repo}"
    access = "check that HF_TOKEN is valid and may read it" if has_token else "set HF_TOKEN"
    code = error.headers["X-Error-Code"]
    if code == "GatedRepo":
        return ModelError(f"{address.repo} is gated.", f"Accept its terms at {page}, and {access}.")
    if code == "RevisionNotFound":
        return ModelError(
            f'{address.repo} has no revision "{address.revision}".',
            f"Give a branch, tag or commit from {page}.",
        )
    # The hub answers 401 for a missing repository too, so as not to reveal the private ones.
    if code == "RepoNotFound" or error.status in (401, 403):
        return ModelError(
            f"The repository {address.repo} does not exist, or is closed to you.",
            f"Check its name. If it is private, {access}.",
        )
    if error.status == 404:
        return ModelError(f"There is no file {address}.", f"Check its path at {page}.")
    return error


def pull(address: HubAddress) -> Path:
    """The model's file, downloaded unless it is already here."""
    path, folder = _path(address), _folder(address)
    with writing(folder):
        if path.is_file():
            return path
        check_online(str(address))
        with locked(folder.name):
            if not path.is_file():
                log.info("Fetching %s (licence: see %s/%s).", address, endpoint(), address.repo)
                _download(address, folder)
    return path


def downloads() -> dict[HubAddress, Path]:
    notes = _root().glob(f"{_FOLDER_PATTERN}/{_ADDRESS_FILE}")
    addresses = map(parse_hub_address, sorted(note.read_text("utf-8") for note in notes))
    return {address: _path(address) for address in addresses if _path(address).is_file()}


def remove_downloads() -> int:
    """Returns the bytes freed."""
    freed_bytes = 0
    for folder in [*_root().glob(_FOLDER_PATTERN), *_root().glob(f"{_FOLDER_PATTERN}.partial")]:
        with locked(folder.stem), writing(folder):
            if folder.exists():  # A download that we waited for has renamed it.
                freed_bytes += sum(f.stat().st_size for f in folder.rglob("*") if f.is_file())
                shutil.rmtree(folder)
    return freed_bytes


def _root() -> Path:
    return state_folder() / "downloads" / "hf"


def _folder(address: HubAddress) -> Path:
    return _root() / hashlib.sha256(str(address).encode()).hexdigest()[:16]


def _path(address: HubAddress) -> Path:
    return _folder(address) / _FILES / PurePosixPath(address.file).name


def _download(address: HubAddress, folder: Path) -> None:
    """`folder` appears only when the model and all its weights are in it."""
    scratch = folder.with_suffix(".partial")
    for stale in (folder, scratch):
        shutil.rmtree(stale, ignore_errors=True)
    file = PurePosixPath(address.file)
    model = scratch / _FILES / file.name
    try:
        commit = fetch(address, model)  # The branch may move before the weights are fetched.
        for name in _weight_files(model, address):
            weights = replace(address, revision=commit, file=str(file.parent / name))
            fetch(weights, model.parent / name)
        (scratch / _ADDRESS_FILE).write_text(str(address), "utf-8")
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _weight_files(path: Path, address: HubAddress) -> list[str]:
    import onnx

    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        if not graph.node:
            raise ValueError("it holds no graph")
    except Exception as error:  # Each protobuf backend has its own.
        raise ModelError(
            f"{address} is not an ONNX model, so it was discarded.", "Choose another file."
        ) from error
    tensors = [*graph.initializer, *(item.t for node in graph.node for item in node.attribute)]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    names = sorted({entry.value.removeprefix("./") for entry in entries if entry.key == "location"})
    for name in names:
        if not stays_inside(name) or name == path.name:
            raise ModelError(
                f"{address} keeps its weights in {name!r}, which is not another file in its "
                "folder, so it was discarded.",
                "Choose another file.",
            )
    return names
