#!/usr/bin/env bash
# Sets up .venv and the system libraries, then runs the demo or the tests.
set -euo pipefail
cd "$(dirname "$0")"

task=${1:-}
case $task in
  setup | demo) extras="" programs="" ;;
  test) extras="[dev]" programs="chromium npm" ;;
  *) echo "usage: $0 setup | demo | test [pytest options]" >&2; exit 2 ;;
esac
shift

install_system_packages() {
  # ns-export imports open3d, which links these libraries. ns-render needs ffmpeg, and three dependencies a compiler.
  local wanted="build-essential python3-dev python3-venv ffmpeg libusb-1.0-0 libgl1 libegl1 libx11-6 libudev1 libidn2-0 libgomp1"
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here. If a step fails, install your system's equivalents of: $wanted $programs"
    return
  fi
  local missing=() as_root=()
  for package in $wanted $programs; do
    command -v "$package" >/dev/null || [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
}

create_environment() {
  local python=${PYTHON:-python$(<.python-version)}
  if ! "$python" -m venv .venv; then
    echo "This needs Python $(<.python-version). Install it, or name it: PYTHON=/path/to/python $0 $task" >&2
    exit 1
  fi
}

install_system_packages
[[ -x .venv/bin/pip ]] || create_environment
export PATH="$PWD/.venv/bin:$PATH"
if ! cmp -s pyproject.toml ".venv/installed$extras"; then
  pip install --editable ".$extras"
  cp pyproject.toml ".venv/installed$extras"
fi

case $task in
  setup) echo "Ready. Run: source .venv/bin/activate" ;;
  test)
    # The tests of an exported page give the browser this copy of its viewer.
    viewer=$(sed -n 's/^VIEWER = "\(.*\)"$/\1/p' mvp_nerfstudio/splat/formats/page.py)
    npm ls --prefix . "$viewer" >/dev/null || npm install --prefix . --no-save --legacy-peer-deps --ignore-scripts "$viewer"
    pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder "$@"
    ;;
  demo)
    [[ -f demo/scene/transforms.json ]] || { rm -rf demo/scene && ns-mvp scene demo/scene; }
    stamp=$(date +%Y-%m-%d_%H%M%S)
    config=demo/outputs/scene/mvp/$stamp/config.yml
    ns-train mvp --data demo/scene --output-dir demo/outputs --timestamp "$stamp" \
      --pipeline.model.weights packaged --viewer.quit-on-train-completion True
    ns-export gaussian-splat --load-config "$config" --output-dir demo
    ns-render dataset --load-config "$config" --output-path demo/pictures --rendered-output-names rgb
    echo "The splat is demo/splat.ply, and pictures of it are in demo/pictures/test/rgb."
    echo "To look around: .venv/bin/ns-viewer --load-config $config"
    ;;
esac
