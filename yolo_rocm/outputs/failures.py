"""An input whose own files cannot be made gets an error, and the job goes on."""

from collections.abc import Callable

from yolo_rocm.errors import InputError
from yolo_rocm.inputs.memory import is_out_of_memory, memory_error
from yolo_rocm.types import Result


def attempted(step: Callable[[Result], object], result: Result) -> Result:
    """The result, or a failure that holds no traceback, and so none of the step's arrays."""
    try:
        step(result)
    except InputError as error:
        return result.with_error(InputError(error.message, error.hint))
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return result.with_error(memory_error(f'"{result.source}"'))
    return result
