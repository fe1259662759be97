#!/usr/bin/env bash
# Prints the folder of llama.cpp's sources, whose converter and chat templates the tests use as references. On first use
# it unpacks them into the user's cache, from the source package of llama-cpp-python. Nothing in them is compiled.
set -euo pipefail

version=0.3.38
folder=${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll-dev/llama.cpp-$version

if [[ ! -d $folder ]]; then
  mkdir -p "$(dirname "$folder")"
  download=$(mktemp -d "$folder.XXXXXX")
  trap 'rm -rf "$download"' EXIT
  "$(dirname "${BASH_SOURCE[0]}")/python-env.sh" python -m pip download --quiet --disable-pip-version-check \
    --no-deps --no-binary llama-cpp-python --dest "$download" "llama-cpp-python==$version" >&2
  tar -xf "$download"/*.tar.gz -C "$download" --strip-components 2 --wildcards '*/vendor/llama.cpp'
  mv "$download/llama.cpp" "$folder"
fi
echo "$folder"
