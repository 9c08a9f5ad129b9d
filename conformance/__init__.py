"""Slow checks of every model family, outside CI: `make check-families` and `make check-lowering`.

Both have Ultralytics (in .venv/peers, or PEER_PYTHON=) export the models in exports.py to
build/exports (or EXPORTS=). Their seeded random weights are scaled to find dozens of objects in
bus.jpg and zidane.jpg. Delete the exports after changing Ultralytics or the export code.
ARGS="yolov10n yolo12n" picks models.
"""
