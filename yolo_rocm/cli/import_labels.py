"""yolo-rocm import-labels"""

from pathlib import Path

import click

from yolo_rocm.cli.options import PATH, option, quiet_option
from yolo_rocm.cli.terminal import Command
from yolo_rocm.outputs.dataset.corrections import import_corrections


@click.command(
    "import-labels",
    cls=Command,
    examples={"Take the corrections from Label Studio.": "import-labels set/ export.json"},
    common=("--overwrite",),
)
@click.argument("dataset", type=PATH)
@click.argument("export", type=PATH)
@option("--overwrite", "Let it replace corrections, and empty an image's labels.")
@quiet_option
def import_labels(dataset: Path, export: Path, overwrite: bool, quiet: bool) -> None:
    """Bring corrected labels back into a data set.

    DATASET is a folder that `detect --dataset` wrote. EXPORT is the file from the last step below.

    \b
    In Label Studio:
      1. Start it with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true, and with DATASET's
         absolute path in LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT.
      2. Create a project with DATASET/label-studio/config.xml as its custom template.
      3. Under Settings, Cloud Storage, add DATASET/images as Local Files. Do not sync it.
      4. Import DATASET/label-studio/tasks.json. Correct and submit the images.
      5. Export as "JSON".

    \b
    In CVAT:
      1. Zip the contents of DATASET.
      2. Import the zip into a new project, as "Ultralytics YOLO" or "COCO 1.0".
      3. Correct the images, and export the project as "COCO 1.0".
    """
    import_corrections(dataset, export, overwrite)
