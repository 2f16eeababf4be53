#!/usr/bin/env bash
# Each public header compiles alone as C99 and as C++17, and its macros give the same values in both, with no warning.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../../include"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# As system headers, MPI's own draw no warnings.
export C_INCLUDE_PATH=${MPI_HEADERS:-} CPLUS_INCLUDE_PATH=${MPI_HEADERS:-}
strict=(-pedantic -Wall -Wextra -Wshadow -Wconversion -Wundef -Werror -I. "-I$scratch"
    -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX)
as_c=("${CC:-cc}" -x c -std=c99 -Wstrict-prototypes "${strict[@]}")
as_cxx=("${CXX:-c++}" -x c++ -std=c++17 -Wold-style-cast "${strict[@]}")

for header in oarlock.h oarlock/*.h; do
    echo "#include <$header>" >"$scratch/alone-${header##*/}.c"
    [[ $header == oarlock.h || $header == oarlock/mpi.h ]] || grep -qF "#include \"$header\"" oarlock.h ||
        { echo "FAILED: oarlock.h leaves out $header" && exit 1; }
done
printf 'extern "C" {\n#include <oarlock.h>\n}\n' >"$scratch/wrapped.cpp"
"${as_c[@]}" -fsyntax-only "$scratch"/alone-*.c
"${as_cxx[@]}" -fsyntax-only "$scratch"/alone-*.c "$scratch/wrapped.cpp"

# An initialiser belongs to the last struct above it.
awk '/^typedef struct .* {$/ { type = $3 }
     /^#define OLK_[A-Z0-9_]+_INIT / { print "SHOW_SIZED(" type ", " $2 ")" }' \
    oarlock/*.h >"$scratch/initialisers.inc"
grep -q OLK_JOB_OPTIONS_INIT "$scratch/initialisers.inc"
"${as_c[@]}" "$here/literals.c" -o "$scratch/c"
"${as_cxx[@]}" "$here/literals.c" -o "$scratch/cxx"
"$scratch/c" >"$scratch/c.txt"
"$scratch/cxx" | diff "$scratch/c.txt" -

# Any other macro that makes a value belongs in literals.c too.
while read -r macro; do
    grep -qw "$macro" "$here/literals.c" || { echo "FAILED: literals.c does not use $macro" && exit 1; }
done < <(sed -n 's/^#define \(OLK_[A-Z_]*\).*(olk_[a-z_]*){.*/\1/p' oarlock/*.h)
