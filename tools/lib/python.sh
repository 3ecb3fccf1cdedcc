#!/usr/bin/env bash
# Usage: tools/lib/python.sh [ARGUMENT...]
# Runs a Python that has the reference libraries of tools/lib/reference-requirements.txt: the one
# that KEEL_PYTHON names, or else a virtual environment that it makes once in the user's cache.
# Sourced, it runs nothing, and defines `keel_python` and `python_environment`.

# shellcheck source=tools/lib/common.sh
declare -F say >/dev/null || . "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# python_environment NAME: prints the folder of an environment with NAME-requirements.txt in it.
python_environment() {
  local requirements=$root/tools/lib/$1-requirements.txt folder=$cache/python-$1
  mkdir -p "$cache"
  (
    flock 9
    cmp -s "$requirements" "$folder/requirements.txt" && "$folder/bin/python" -c '' && exit
    need python3=python3
    if ! python3 -c 'import ensurepip' 2>/dev/null && can_install; then apt_install python3-venv; fi
    say "Installing Python packages into $folder (once)"
    quietly python3 -m venv --clear "$folder" || die "python3 cannot make a virtual environment."
    # Few of PyTorch's modules are ever imported, and Python compiles those when they are.
    quietly "$folder/bin/python" -m pip install --no-compile -r "$requirements" ||
      die "pip could not install $requirements."
    cp "$requirements" "$folder/requirements.txt"
  ) 9>"$folder.lock" >&2 && echo "$folder"
}

# Prints the interpreter's path.
keel_python() {
  local folder
  if [[ -n ${KEEL_PYTHON:-} ]]; then
    command -v "$KEEL_PYTHON" || die "KEEL_PYTHON is $KEEL_PYTHON, which is no program."
  else
    folder=$(python_environment reference) && echo "$folder/bin/python"
  fi
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  python=$(keel_python) && exec "$python" "$@"
fi
