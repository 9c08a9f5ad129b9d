"""From a form to an answer, for every route that detects."""

import math
from http import HTTPStatus

from yolo_rocm.errors import InputError
from yolo_rocm.serve.http.exchange import RefusedError
from yolo_rocm.serve.http.forms import Form
from yolo_rocm.serve.service import Service, UnavailableError
from yolo_rocm.serve.services import Services
from yolo_rocm.serve.worker import Answer


def service_named(services: Services, name: str) -> Service:
    """No name means the default model."""
    service = services.get(name) if name else services.default
    if service is None:
        names = ", ".join(one.name for one in services)
        raise RefusedError(
            HTTPStatus.NOT_FOUND, f'No model is called "{name[:100]}".', f"Use one of: {names}."
        )
    return service


def detect(service: Service, form: Form, default_threshold: float | None = None) -> Answer:
    threshold = _threshold(form.text("min_confidence"), default_threshold)
    if not (image := form.fields.get("image")):
        raise RefusedError(
            HTTPStatus.BAD_REQUEST,
            "The request has no image.",
            'Send the file itself as the multipart field "image".',
        )
    try:
        return service.submit(image, threshold).result()
    except (InputError, UnavailableError) as error:
        is_input = isinstance(error, InputError)
        status = HTTPStatus.BAD_REQUEST if is_input else HTTPStatus.SERVICE_UNAVAILABLE
        # The traceback and the future hold each other, and with them the image.
        error.with_traceback(None)
        raise RefusedError(status, error.message, error.hint) from None


def _threshold(text: str, default: float | None) -> float | None:
    if not text:
        return default
    try:
        value = float(text.replace(",", "."))  # A Windows client may write it in its locale.
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise RefusedError(
            HTTPStatus.BAD_REQUEST,
            "min_confidence is not a number from 0 to 1.",
            "For 40%, send 0.4.",
        )
    return value
