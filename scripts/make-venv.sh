#!/bin/sh
# Usage: make-venv.sh FOLDER
# Makes a virtual environment with Python 3.11 or later and pip, unless FOLDER already is one.
# It uses $PYTHON if that is set, or else the first suitable Python on PATH, or else uv.
set -eu
venv=$1
is_recent='import sys; sys.exit(sys.version_info < (3, 11))'

fail() {
  echo "$1" >&2
  exit 1
}

if [ -e "$venv/bin/python" ] || [ -L "$venv/bin/python" ]; then
  "$venv/bin/python" -c "import pip; $is_recent" 2>/dev/null ||
    fail "$venv lacks Python 3.11 or later, or pip. Delete $venv and run make again."
  exit
fi

if [ -n "${PYTHON-}" ]; then
  set -- "$PYTHON"
else
  set -- python3 python3.12 python3.13 python3.11 python3.14 python
fi
for python; do
  # Debian and Ubuntu leave ensurepip to the python3-venv package.
  if "$python" -c "import ensurepip, venv; $is_recent" 2>/dev/null; then
    exec "$python" -m venv "$venv"
  fi
done

[ -z "${PYTHON-}" ] ||
  fail "$PYTHON is not Python 3.11 or later with venv. Name another, or leave PYTHON unset."
if command -v uv >/dev/null; then
  exec uv venv --quiet --seed --no-project --python '>=3.11' "$venv"
fi
if python3 -c "$is_recent" 2>/dev/null; then
  fail "python3 lacks venv. Run 'sudo apt install python3-venv', then make again."
fi
fail "Python 3.11 or later is needed. Install it, or uv (https://docs.astral.sh/uv/), and run make again."
