"""Opens a zip with CVAT's Datumaro, prints its shapes, renames each zebra, and exports as COCO.

It runs in the labelling tools' environment: FORMAT DATA_SET.zip EXPORT.zip
"""

import json
import shutil
import sys
from tempfile import TemporaryDirectory

import datumaro
import numpy as np


def describe(shape, names):
    points = (
        [one.points for one in shape.elements if one.visibility[0].value]
        if hasattr(shape, "elements")
        else shape.points
    )
    return {
        "label": names[shape.label].name,
        "points": np.ravel(points).tolist(),
        "degrees": shape.attributes.get("rotation", 0),
    }


def main(form, zipped, export):
    with TemporaryDirectory() as opened, TemporaryDirectory() as saved:
        shutil.unpack_archive(zipped, opened)
        dataset = datumaro.Dataset.import_from(opened, form)
        names = dataset.categories()[datumaro.AnnotationType.label]
        assert all(item.media.has_data for item in dataset)
        print(
            json.dumps(
                {item.id: [describe(one, names) for one in item.annotations] for item in dataset}
            )
        )
        for shape in (one for item in dataset for one in item.annotations):
            if names[shape.label].name == "zebra":
                shape.label = names.find("ant")[0]
        dataset.export(saved, "coco_instances", merge_images=False)
        shutil.make_archive(export.removesuffix(".zip"), "zip", saved)


if __name__ == "__main__":
    main(*sys.argv[1:])
