#!/usr/bin/env bash
# Usage: abi.sh PYTHON
# The ABI check passes the changes that old programs survive, and fails the others.
set -euo pipefail
check=("$1" -B "$(cd "$(dirname "$0")/../.." && pwd)/tools/dev/api/check_abi.py" . --include include --baseline baseline)
command -v abidiff >/dev/null || { echo "skipped: abigail-tools is not installed" && exit 77; }
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir include lib

cat >original.h <<'END'
#include <stddef.h>
#define OLK_API extern
#define OLK_IGNORE (-100)
enum { OLK_FLAG = 1 };
typedef enum olk_kind { OLK_A, OLK_B } olk_kind;
typedef struct olk_pair { long first; long second; } olk_pair;
typedef struct olk_options { size_t size; int left; int right; olk_kind kind; } olk_options;
OLK_API int olk_run(const olk_options *options, olk_pair *pair, int count);
OLK_API void olk_stop(void);
END

# build SED_SCRIPT: a library whose header is changed so.
build() {
    sed "$1" original.h >include/oarlock.h
    sed '/^OLK_API/s/;/ {}/' include/oarlock.h |
        gcc -w -shared -fPIC -Wl,-soname,liboarlock.so.0 -x c - -o lib/liboarlock.so
}

# breaks TEXT SED_SCRIPT
breaks() {
    build "$2"
    if "${check[@]}" >report 2>&1 || ! grep -qF -- "$1" report; then
        echo "FAILED: $2 should be refused with $1" && cat report && exit 1
    fi
}

build ""
"${check[@]}" --renew
! grep -F "$scratch" baseline || exit 1

growth='s/kind; }/kind; long more; }/; s/OLK_B }/OLK_B, OLK_C }/'
build "$growth; s/OLK_FLAG = 1/&, OLK_OTHER = 2/; s/OLK_API void olk_stop.*/&\nOLK_API void olk_new(void);/"
"${check[@]}"

breaks olk_stop /olk_stop/d
breaks olk_run 's/int count/long count/'
breaks olk_run 's/int count/int count, int more/'
breaks OLK_B 's/OLK_A,/OLK_A, OLK_BETWEEN,/'
breaks OLK_FLAG 's/OLK_FLAG = 1/OLK_FLAG = 2/'
breaks OLK_IGNORE 's/-100/-1/'
breaks left "$growth; s/int left; int right;/int right; int left;/"
breaks right "$growth; s/int right/float right/"
breaks in_padding 's/kind; }/kind; int in_padding; }/'
breaks third 's/long second;/& long third;/'
breaks helper 's/OLK_API void olk_stop.*/&\nOLK_API void helper(void);/'
