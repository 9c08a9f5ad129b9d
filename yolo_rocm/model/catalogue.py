"""The models that can be downloaded by name, each from its own maker."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from yolo_rocm.storage.cache import locked, state_folder
from yolo_rocm.storage.files import replacing, writing

log = logging.getLogger(__name__)

DEFAULT = "yolov8n"
SECOND_CHOICE = "detr-resnet-50"
"""The default where GitHub cannot be reached."""

_ULTRALYTICS_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_ULTRALYTICS_SHA256 = {
    "yolov8n": "b2bc52f40e8e1c532427d5bde3575a5d5b571b739fab2c6df443733ed1589cbd",
    "yolov8s": "111b9b7df6f1256ec4fa9c9258f10bd824a48da75f7bc575d2f2634c2171ebf7",
    "yolov8m": "3aa21a2bbcb5e374a5802c05c0a68795470dbe67caf6eec15b1802e236692407",
    "yolov8l": "717d57246757ab2e8cdf9770d31987a1ce7fad4165b2820b3d99bc4798c0a75c",
    "yolov8x": "fd6787fbef379d84120e258b09742e8d378ea8fdc40e4b8754e11a905dff2f77",
    "yolo11n": "634279b40c07c6391472c51ad45b81ebc48706a9a1fe72dd3396322acd0c053b",
    "yolo11s": "21d6650c5097610c92c76ce5e4b717976059169eaea4962035b90c6a92c07a8f",
    "yolo11m": "8a37b5c53ff642831aa454156b548ec2cf2537827445385c3e1c1b276cb666a3",
    "yolo11l": "8237b045952af25c3c22d8b7424110e86342ea6cf2c4c32d1c096b864bc1b555",
    "yolo11x": "a21552d23ff6eaab86eb6c0e9029da4b00944b75a54c504735f9f4ee38b74561",
}
_DETR_FILE = (
    "facebook/detr-resnet-50/resolve/1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b/model.safetensors"
)
_DETR_SHA256 = "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"


@dataclass(frozen=True)
class Listing:
    name: str
    url: str
    sha256: str
    licence: str

    @property
    def path(self) -> Path:
        return state_folder() / "downloads" / f"{self.name}.onnx"


def catalogue() -> dict[str, Listing]:
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    listings = [
        Listing(name, f"{_ULTRALYTICS_RELEASE}/{name}.onnx", sha256, "AGPL-3.0")
        for name, sha256 in _ULTRALYTICS_SHA256.items()
    ]
    listings.append(Listing(SECOND_CHOICE, f"{hub}/{_DETR_FILE}", _DETR_SHA256, "Apache-2.0"))
    return {listing.name: listing for listing in listings}


def pull(listing: Listing) -> Path:
    """The model's ONNX file, downloaded unless it is already here."""
    from yolo_rocm.storage.download import download

    with locked(listing.name):
        if listing.path.is_file():
            return listing.path
        log.info("Fetching %s (licence: %s).", listing.name, listing.licence)
        fetched = listing.path.with_suffix(Path(listing.url).suffix)
        download(listing.url, listing.sha256, fetched)
        if fetched != listing.path:
            _assemble(fetched, listing.path)
    return listing.path


def remove_downloads() -> int:
    """Returns the bytes freed."""
    freed_bytes = 0
    for listing in catalogue().values():
        if listing.path.is_file():
            freed_bytes += listing.path.stat().st_size
            with writing(listing.path):
                listing.path.unlink()
    return freed_bytes


def _assemble(weights: Path, target: Path) -> None:
    from yolo_rocm.model.detr import assemble_detr

    try:
        with replacing(target) as scratch:
            assemble_detr(weights, scratch)
    finally:
        weights.unlink()
