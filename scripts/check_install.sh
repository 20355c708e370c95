#!/usr/bin/env bash
# Install the last commit as a user would, and run the demo and the docs' examples on that copy.
#
#     scripts/check_install.sh wheel python3.11     # from a built wheel, on the oldest Python
#     scripts/check_install.sh git python3.14       # from a git URL, on the newest
#
# The environment is new, read-only and outside the checkout, and has the newest dependencies, not the locked
# ones. Started as root, the checks run as nobody, who must be able to run that Python. Needs uv, git and curl.
set -euo pipefail
source=${1:?wheel or git} python=${2:?a Python}
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"

echo "== Installing from $source on $("$python" -V)"
git clone --quiet "$checkout" clone
case $source in
  wheel) uv build --quiet --python "$python" --out-dir dist clone && package=$(echo "$work"/dist/*.whl) ;;
  git) package="git+file://$work/clone" ;;
  *) echo "the source is wheel or git, not $source" >&2 && exit 2 ;;
esac
uv venv --quiet --python "$python" env
# Copies, since making hard links read-only would change uv's cache too.
uv pip install --quiet --compile-bytecode --link-mode copy --python env "annserve[langchain] @ $package" pytest

echo "== Every file of the package is installed: the sample, static files and templates too"
diff --recursive --exclude __pycache__ clone/annserve env/lib/python*/site-packages/annserve
rm -rf clone/annserve  # so that only the installed copy can be imported
chmod -R a+rX,a-w env clone

mkdir home job
user=()
if [ "$(id -u)" = 0 ]; then
  chown nobody home job
  user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi
as_user() { ${user[@]+"${user[@]}"} env -i HOME="$work/home" PATH="$work/env/bin:/usr/bin:/bin" "$@"; }
cd job

echo "== annserve --help"
as_user python - <<'PYTHON'
import os, subprocess, timeit

runs = timeit.repeat(lambda: subprocess.check_output(["annserve", "--help"]), number=1, repeat=9)
cpu = (os.times().children_user + os.times().children_system) / len(runs)
print(f"{min(runs):.2f} s at best, and {cpu:.2f} s of CPU on average")
assert min(*runs, cpu) < 0.3  # on a busy machine, only the CPU time tells
PYTHON

echo "== The demo, with no compiled kernels"
as_user annserve demo

echo "== The docs' examples, and the indexes of earlier releases"
as_user pytest --quiet -ra -p no:cacheprovider --config-file /dev/null --rootdir ../clone \
  ../clone/tests/test_docs.py ../clone/tests/storage/test_released_formats.py

echo "== With no home"
as_user HOME=/nonexistent annserve search indexes/sample --id 0 -k 1
as_user HOME=/nonexistent annserve reproduce capacity >/dev/null  # a report, whose charts want a font cache

echo "== All passed"
