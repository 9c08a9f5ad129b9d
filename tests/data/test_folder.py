import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.folder import DataFolder, MissingData

TESTS = Path(__file__).parent.parent


@pytest.fixture
def folder():
    Path("photos").mkdir()
    Path("photos/bus.jpg").touch()
    return DataFolder(Path())


def test_only_the_missing_file_skips(folder):
    assert folder / "photos/bus.jpg" == folder / "photos" / "bus.jpg" == Path("photos/bus.jpg")
    with pytest.raises(MissingData, match=r"models/yunet\.onnx: run `make test-data`"):
        folder / "models" / "yunet.onnx"
    with pytest.raises(MissingData, match=r"photos/mine\.jpg, which has no download"):
        folder / "photos/mine.jpg"


@pytest.mark.parametrize("use", [str, os.listdir, lambda photos: list(photos.glob("*"))])
def test_a_folder_is_used_only_when_it_is_whole(folder, use):
    with pytest.raises(MissingData, match=r"photos/zidane\.jpg"):
        use(folder / "photos")
    Path("photos/zidane.jpg").touch()
    assert use(folder / "photos") == use(Path("photos"))


@pytest.mark.parametrize(("full_data", "summary"), [("", "1 failed, 1 skipped"), (".", "2 failed")])
def test_in_ci_only_a_download_may_lack_a_file(full_data, summary):
    shutil.copy(TESTS / "conftest.py", ".")
    Path("test_skips.py").write_text(
        "import pytest\n"
        "def test_data(data): data / 'absent.jpg'\n"
        "def test_program(): pytest.skip('no ffmpeg')\n"
    )
    settings = {"YOLO_ROCM_TEST_STRICT": "1", "YOLO_ROCM_TEST_DATA": full_data}
    environment = os.environ | settings | {"PYTHONPATH": str(TESTS.parent)}
    command = [sys.executable, "-m", "pytest", "--quiet", "--basetemp=scratch"]
    report = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    assert report.splitlines()[-1].startswith(f"{summary} in ")
    assert "FAILED test_skips.py::test_program" in report
