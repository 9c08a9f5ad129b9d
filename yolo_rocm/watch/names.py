"""What a camera, line or zone may be called, in the config and on the page."""

import re

from yolo_rocm.errors import SettingError

_NAME = re.compile(r"\w([\w .-]{0,48}\w)?")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise SettingError(
            f'"{name[:60]}" cannot be a name, as names become folders and MQTT topics.',
            'Use up to 50 letters, digits and "_", with spaces, "." or "-" between them.',
        )
    return name
