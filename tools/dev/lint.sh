#!/usr/bin/env bash
# Checks format, lint, types and the links in the docs.
# The argument is a configured build folder, for clang-tidy; the default is build.
# Needs clang-format, clang-tidy, shellcheck, ruff and mypy.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=${1:-build}

sources() {
    git ls-files -z --cached --others --exclude-standard -- "$@"
}

sources '*.c' '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
sources '*.sh' '*.sbatch' .ci/run | xargs -0 shellcheck --external-sources
sources '*.py' | xargs -0 ruff check --quiet
sources '*.py' | xargs -0 ruff format --check --quiet
sources '*.py' ':!tests' | xargs -0 mypy
tools/dev/check-includes.sh

# The compiler notices two types of one name only in a file that includes both.
if git grep -hoP '^(} |typedef struct \w+ )\Kolk_\w+(?=;)' -- '*.h' | sort | uniq --repeated | grep .; then
    echo "each of those names is given to two types" >&2
    exit 1
fi
tools/dev/check-docs.py

# A file may be compiled several times, and once is enough. clang cannot follow nvcc's commands, so the kernels
# are checked as the simulator compiles them. The analyzer gets a tenth of its usual steps in a function, and fewer in
# tests, as it would else take most of CI's time. What the build generates is not linted.
database=$(mktemp -d)
trap 'rm -rf "$database"' EXIT
jq 'map(select(.command | contains("nvcc") | not)) | unique_by(.file)' "$build/compile_commands.json" \
    >"$database/compile_commands.json"
tidy() {
    xargs -d '\n' -n 4 -P "$(nproc)" clang-tidy -p "$database" --quiet --extra-arg=-Wno-unknown-warning-option \
        --extra-arg=-Wno-ignored-optimization-argument --extra-arg=-Xclang --extra-arg=-analyzer-config \
        --extra-arg=-Xclang --extra-arg=max-nodes="$1" 2> >(grep -v 'warnings\? generated' >&2)
}
status=0
jq -r '.[].file' "$database/compile_commands.json" >"$database/files"
grep -vF -e "$PWD/tests/" -e "$PWD/$build/" "$database/files" | tidy 20000 || status=1
grep -F "$PWD/tests/" "$database/files" | tidy 5000 || status=1
((status == 0)) && echo "lint: clean"
