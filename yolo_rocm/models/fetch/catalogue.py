"""The models that can be downloaded by name, each from its own maker.

The YOLO files' hashes are those that other public projects pin. None has been checked against
GitHub, though yolov5n's and YuNet's match our test copies. A maker can replace a release's file.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from yolo_rocm.models.fetch.hub import HubAddress, check_online, file_url
from yolo_rocm.models.spec import YUNET, task_of
from yolo_rocm.system.cache import locked, state_folder
from yolo_rocm.system.files import replacing, writing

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
    "yolo26n": "2e947b787d9e787b93a16772a5f55b1d4d8c4d86f53146149c5d6a642442d6f7",
    "yolo26s": "d26b65c432111eb95798cd2320603d4d75627605dbec6c6b7f98c499a80e7321",
    "yolo26m": "5631854916f5d8418169580cde05647f3a1483b21a5026567f122c1fedab973d",
    "yolo26l": "d32e8d2b3e5c7c591865d372712e42a88ff5bbc518f3bd83ad3621668de89f7a",
    "yolo26x": "88568299de91d4967f239a062c9f1619f695ebd05de73cd66b8f589591aaeb0a",
    "yolov8n-seg": "0481e3434424d7a07fff3e6ee4e338e286abf6fe252c1a41ef4a6cacdf2d18f0",
    "yolov8n-pose": "4abcdec00c4c9891244ffa57a384195ae0d7a56cada809ecde422847e8f669d1",
    "yolov8n-obb": "71b1cd4feeeaa50759aea0f77981b119ac10e68ae51862842dece795f1cd4669",
    "yolo11n-seg": "0bc32bc92e985b881141ef9bd2216e2a746f70519d0d24da9fc85decc4428cf4",
    "yolo11n-pose": "93e2866b0ce678f99b4dd88af0c12e9ea2edf079a361dc2ecbc6226b77ff6408",
    "yolo11n-obb": "848c74ea8a2bd18c426355d536c6d0be567f81ae843740b88a91b153e9012bf9",
    "yolo26n-seg": "711e0ef837c677ae4006f65fe503a62a6b0529979f4828ed50b674a7482b7d2e",
    "yolo26n-pose": "93fc5e1d6b7690f33b4e1d60d6e9aec1cea14bdbc361bfae11778969be662078",
    "yolo26n-obb": "02f7c539600296d7389341280beb82da810b15dc09c54cf2bc70f7f610331b38",
}
_YOLOX_RELEASE = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
_YOLOX_SHA256 = {
    "yolox_nano": "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
    "yolox_tiny": "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
    "yolox_s": "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
    "yolox_m": "21ff6cfdeb53b013bac2249599e55f00bff3cfdfdab37ed7a4620818c1d15b3f",
    "yolox_l": "7860ae79de6c89a3c1eb72ae9a2756c0ccfbe04b7791bb5880afabd97855a411",
    "yolox_x": "c892d7aaf1c4746d8a4d675bec669a4db4f434b4ee1efb654bc9b353379c7c55",
}
_V10_RELEASE = "https://github.com/THU-MIG/yolov10/releases/download/v1.1"
_V10_SHA256 = {"yolov10n": "7025ea1913f9a259cf8a8465ed608e10610d1bb376db2e0348b13e3bd286e0d3"}
_V5_RELEASE = "https://github.com/ultralytics/yolov5/releases/download/v7.0"
_V5_SHA256 = {"yolov5n": "04f0e55c26f58d17145b36045780fe1250d5bd2187543e11568e5141d05b3262"}
_DETR_FILE = HubAddress(
    "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", "model.safetensors"
)
_DETR_SHA256 = "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
_YUNET_FILE = (
    "https://raw.githubusercontent.com/ShiqiYu/libfacedetection.train/"
    "0047ac24afb1a50a0c6105001c89d1b5b805dbf1/onnx/yunet_n_dynamic.onnx"
)
_YUNET_SHA256 = "104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12"
_ABANDONED_SECONDS = 600
"""A download that has written nothing for this long was killed."""
_MISMATCH_HINT = (
    "Its publisher may have replaced it. If you trust the new file, "
    "download it yourself and pass it with --model."
)


@dataclass(frozen=True)
class CatalogueEntry:
    name: str
    source: str | HubAddress
    sha256: str
    licence: str

    @property
    def task(self) -> str:
        return task_of(self.name)

    @property
    def path(self) -> Path:
        return state_folder() / "downloads" / f"{self.name}.onnx"


def catalogue() -> dict[str, CatalogueEntry]:
    releases = [
        (_ULTRALYTICS_RELEASE, _ULTRALYTICS_SHA256, "AGPL-3.0"),
        (_YOLOX_RELEASE, _YOLOX_SHA256, "Apache-2.0"),
        (_V10_RELEASE, _V10_SHA256, "AGPL-3.0"),
        (_V5_RELEASE, _V5_SHA256, "GPL-3.0"),  # It moved to the AGPL after this release.
    ]
    entries = [
        CatalogueEntry(name, f"{release}/{name}.onnx", sha256, licence)
        for release, hashes, licence in releases
        for name, sha256 in hashes.items()
    ]
    entries.append(CatalogueEntry(SECOND_CHOICE, _DETR_FILE, _DETR_SHA256, "Apache-2.0"))
    entries.append(CatalogueEntry(YUNET, _YUNET_FILE, _YUNET_SHA256, "Apache-2.0"))
    return {entry.name: entry for entry in entries}


def pull(entry: CatalogueEntry) -> Path:
    """The model's ONNX file, downloaded unless it is already here."""
    with locked(entry.name):
        if entry.path.is_file():
            return entry.path
        from yolo_rocm.system.download import download

        url = entry.source
        if isinstance(url, HubAddress):
            check_online(entry.name)
            url = file_url(url)
        log.info("Fetching %s (licence: %s).", entry.name, entry.licence)
        fetched = entry.path.with_suffix(Path(url).suffix)
        download(url, entry.sha256, fetched, _MISMATCH_HINT)
        if fetched != entry.path:
            _assemble(fetched, entry.path)
    return entry.path


def remove_downloads() -> int:
    """Returns the bytes freed."""
    freed_bytes = 0
    for entry in catalogue().values():
        if entry.path.is_file():
            freed_bytes += entry.path.stat().st_size
            with writing(entry.path):
                entry.path.unlink()
    for scratch in (state_folder() / "downloads").glob(".*.partial"):
        with writing(scratch), suppress(FileNotFoundError):
            if time.time() - (status := scratch.stat()).st_mtime > _ABANDONED_SECONDS:
                scratch.unlink()
                freed_bytes += status.st_size
    return freed_bytes


def _assemble(weights: Path, target: Path) -> None:
    from yolo_rocm.models.fetch.detr import assemble_detr

    try:
        with writing(target), replacing(target) as scratch:
            assemble_detr(weights, scratch)
    finally:
        weights.unlink()
