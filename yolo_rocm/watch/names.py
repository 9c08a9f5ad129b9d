"""What a camera, line or zone may be called, in the config and on the page."""

import re
import unicodedata

from yolo_rocm.errors import SettingError
from yolo_rocm.inputs.credentials import redact

_NAME = re.compile(r"\w([\w .-]{0,48}\w)?")


def check_name(name: str) -> str:
    # Thai and Hindi write vowels as marks, which "\w" leaves out.
    letters = "".join("_" if unicodedata.category(one)[0] == "M" else one for one in name)
    if not _NAME.fullmatch(letters):
        raise SettingError(
            f'"{redact(name)[:60]}" cannot be a name, as names become folders and MQTT topics.',
            'Use up to 50 letters, digits and "_", with spaces, "." or "-" between them.',
        )
    return name
