#!/usr/bin/env bash
# Runs a command in the virtual environment of tests/requirements.txt, which it makes on first use:
#
#   scripts/python-env.sh pytest tests/test_logits.py -k qwen3
#
# With no command it only installs. The environment lives in the user's cache under the hash of the requirements, so
# checkouts share it. PLIMSOLL_VENV names an environment of your own, which is used as it is.
#
# On x86-64 the default build of torch links 3 GB of CUDA libraries that the tests never call. The installer is uv:
# UV_TORCH_BACKEND=cpu makes it take the small build from PyTorch's own index, where the network allows that.
set -euo pipefail

requirements=$(dirname "${BASH_SOURCE[0]}")/../tests/requirements.txt

install() {
  echo "python-env: installing the test packages into $venv (up to 5 GB, once)" >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check 'uv>=0.9.8'
  echo triton >"$venv/excluded.txt" # torch's GPU compiler: 1 GB, and optional.
  "$venv/bin/uv" pip install --quiet --python "$venv" --excludes "$venv/excluded.txt" -r "$requirements"
  touch "$venv/complete"
}

venv=${PLIMSOLL_VENV:-}
if [[ -z $venv ]]; then
  key=$({ cat "$requirements"; python3 --version; } | sha256sum | cut -c1-12)
  venv=${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll-dev/venv-$key
  mkdir -p "$(dirname "$venv")"
  {
    flock 9 # A second caller waits for the first one's install.
    [[ -e $venv/complete && -x $venv/bin/python ]] || install >&2
  } 9>"$venv.lock"
fi

if (($#)); then
  PATH=$venv/bin:$PATH exec "$@"
fi
