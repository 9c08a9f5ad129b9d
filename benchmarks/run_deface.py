"""Prints the boxes that deface hides by default, a line for each image or frame.

It runs in deface's own environment. The arguments are the most frames to read, and the files.
"""

import json
import sys

import cv2
from deface.centerface import CenterFace
from deface.deface import scale_bb

THRESHOLD, MASK_SCALE = 0.2, 1.3

if __name__ == "__main__":
    model = CenterFace()
    for path in sys.argv[2:]:
        video = cv2.VideoCapture(path) if path.endswith(".mp4") else None
        for _ in range(int(sys.argv[1]) if video else 1):
            if (image := video.read()[1] if video else cv2.imread(path)) is None:
                break
            found, _ = model(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), threshold=THRESHOLD)
            boxes = [scale_bb(*row[:4].astype(int), MASK_SCALE).tolist() for row in found]
            print(json.dumps({"size": image.shape[:2], "boxes": boxes}))
