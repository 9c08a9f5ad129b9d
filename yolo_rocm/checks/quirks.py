"""GPUs that misbehave on some Linux kernels, even where a short trial of them passes.

The Strix Halo rules follow AMD's system optimization guide. The 780M's boot setting is not a sure
cure: it ended one owner's hangs along with four other changes (ROCm/legacy-rocm-build#6386), and
made another's desktop less stable (#6273).
"""

import re
from typing import NamedTuple

from yolo_rocm.checks.machine import Hardware

_STRIX_HALO_KERNELS = (
    "Use Linux 6.18.4 or later, or on Ubuntu 24.04 the HWE kernel from 6.17.0-19 or the OEM "
    "kernel from 6.14.0-1018. Ignore this if your distribution has backported those fixes."
)
_FIRST_STRIX_HALO_ROCM = (7, 2)
_LATER_ROCMS_WITHOUT_THE_FIX = ((7, 9), (7, 10))


class Quirk(NamedTuple):
    message: str
    fix: str


def known_quirks(hardware: Hardware, rocm_releases: list[tuple[int, ...]]) -> list[Quirk]:
    """`rocm_releases` has the major and minor version of each ROCm that is installed."""
    targets = {gpu.gfx for gpu in hardware.gpus if gpu.hip_index is not None}
    quirks = _strix_halo(hardware.kernel, rocm_releases) if "gfx1151" in targets else []
    if "gfx1103" in targets and hardware.saves_waves:
        quirks.append(
            Quirk(
                "A 780M or 760M (gfx1103) is reported to hang under ROCm now and then, also with "
                "kernels built for it and no override.",
                'If `sudo dmesg` shows "MES failed to respond", boot with amdgpu.cwsr_enable=0, '
                "which some owners report as a cure, or use --device vulkan.",
            )
        )
    return quirks


def _strix_halo(kernel: str, rocm_releases: list[tuple[int, ...]]) -> list[Quirk]:
    """AMD's table needs the driver's fix and ROCm's together."""
    if not _has_strix_halo_fixes(kernel):
        message = (
            f"Linux {kernel} may lack the driver fixes that Strix Halo (gfx1151) needs, "
            "without which ROCm can fail to start or hang."
        )
        return [Quirk(message, _STRIX_HALO_KERNELS)]
    return [
        Quirk(
            f"AMD does not support its ROCm {'.'.join(map(str, release))} on Strix Halo (gfx1151) "
            f"with Linux {kernel}.",
            "Use ROCm 7.2, or 7.11 or later. Ignore this if your distribution built and fixed it.",
        )
        for release in dict.fromkeys(rocm_releases)
        if release < _FIRST_STRIX_HALO_ROCM or release in _LATER_ROCMS_WITHOUT_THE_FIX
    ]


def _has_strix_halo_fixes(kernel: str) -> bool:
    """Ubuntu keeps the third number at 0, and counts its builds for each flavour."""
    if ubuntu := re.fullmatch(r"6\.(14|17)\.0-(\d+)-(oem|generic)", kernel):
        minor, build = int(ubuntu[1]), int(ubuntu[2])
        return (minor, build) >= ((14, 1018) if ubuntu[3] == "oem" else (17, 19))
    version = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", kernel)
    return version is not None and tuple(map(int, version.groups("0"))) >= (6, 18, 4)
