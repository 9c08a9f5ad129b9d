"""Which URLs a resumed or sharded job takes, without a running Ray."""

from pathlib import Path

import pytest

from tests.inputs.test_earlier_names import KEY, RELEASED
from tests.ray.test_dataset import SETTINGS, table
from yolo_rocm import YoloRocmError
from yolo_rocm.inputs.credentials import untagged
from yolo_rocm.outputs.ledger import NameSet, name_key
from yolo_rocm.ray.dataset import DataSet
from yolo_rocm.ray.job import _sources_of, _unfinished
from yolo_rocm.settings.outputs import Shard

URLS = [f"http://host/s/hunter{number}/a.jpg" for number in range(3)]


@pytest.mark.parametrize(("url", "name", "shard"), RELEASED)
def test_an_earlier_job_keeps_its_shards_and_finished_urls(url, name, shard):
    def left(*rows):
        finished = NameSet(b"".join(map(name_key, rows)))
        return list(_unfinished(_sources_of([url]), Shard(shard, 64), finished, lambda: KEY))

    (source,) = left("other")
    assert "ter2" not in source.name
    assert left(name) == left(url) == left(source.name) == []
    assert left(untagged(name)) == [] or "#0123" in url


def do(urls):
    """Writes a row for each unfinished URL, and returns how many there were."""
    data_set = DataSet("out")
    data_set.check(resume=True)
    finished = data_set.take_over(SETTINGS)
    names = [one.name for one in _unfinished(_sources_of(urls), None, finished, data_set.url_key)]
    data_set.write_part(0, table(*names))
    return len(names)


def test_a_job_resumes_on_another_driver(monkeypatch, tmp_path):
    assert do(URLS[:2]) == 2
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "other"))
    assert [do(URLS), do(URLS)] == [1, 0]
    assert Path("out/_url.key").stat().st_mode & 0o777 == 0o600
    assert not any(b"hunter" in file.read_bytes() for file in Path("out").iterdir())


def test_a_bucket_gets_no_key_and_refuses_another(monkeypatch, tmp_path):
    monkeypatch.setattr("yolo_rocm.ray.dataset._Folder.local_path", None)
    assert [do(URLS[:2]), do(URLS)] == [2, 1]
    assert not Path("out/_url.key").exists()
    monkeypatch.setenv("YOLO_ROCM_CACHE", str(tmp_path / "other"))
    with pytest.raises(YoloRocmError, match=r"another key.*Copy url\.key"):
        do(URLS)
