"""The page of `watch` over a real config file, with a stand-in for its cameras."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.watch_state import State, shown
from yolo_rocm.watch.config import read_config
from yolo_rocm.watch.region_store import RegionStore

PATH = Path("watch.yaml")
CONFIG = """cameras:
  door:  # in front
    url: rtsp://127.0.0.1/door
    lines:
      gate: [0.5, 0, 0.5, 1]
    zones:
      porch: [64, 180, 256, 324]
    ignore:
      - [0.8, 0, 1, 0.2]
"""


@contextmanager
def editable(text=CONFIG, **options):
    """Yields the page's server."""
    PATH.unlink(missing_ok=True)
    PATH.write_text(text)
    config, state = read_config(PATH), State("door")
    state.change("door", regions=config.cameras[0].regions)
    state.region_store = RegionStore(config, lambda name, new: state.change(name, regions=new))
    with shown(state, max_body=config.page.max_body, **options) as server:
        yield server


def saved():
    """Each region's numbers, by its name."""
    regions = read_config(PATH).cameras[0].regions
    return {one.name: [number for point in one.points for number in point] for one in regions}
