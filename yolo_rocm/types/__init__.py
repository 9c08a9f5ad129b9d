"""The values that pass between layers."""

from yolo_rocm.types.detections import Attribute, Attributes, Detections, json_rows, keeping
from yolo_rocm.types.frames import S3, Frame, Recording, Source, SourceKind, Stretch, is_url
from yolo_rocm.types.images import (
    Array,
    BinaryFile,
    ColourMatrix,
    GivenImage,
    Image,
    ImageLike,
    Nv12,
    PathOrData,
    Size,
    Window,
)
from yolo_rocm.types.masks import Masks, Rle
from yolo_rocm.types.models import STRIDE, Groups, Labels, Normalisation
from yolo_rocm.types.results import Result

__all__ = [
    "S3",
    "STRIDE",
    "Array",
    "Attribute",
    "Attributes",
    "BinaryFile",
    "ColourMatrix",
    "Detections",
    "Frame",
    "GivenImage",
    "Groups",
    "Image",
    "ImageLike",
    "Labels",
    "Masks",
    "Normalisation",
    "Nv12",
    "PathOrData",
    "Recording",
    "Result",
    "Rle",
    "Size",
    "Source",
    "SourceKind",
    "Stretch",
    "Window",
    "is_url",
    "json_rows",
    "keeping",
]
