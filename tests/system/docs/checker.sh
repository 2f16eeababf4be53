#!/usr/bin/env bash
# Usage: checker.sh CHECKER
# Tests tools/dev/check-docs.py on a small tree: it must accept every sound reference, and name every broken one.
set -euo pipefail
checker=$1
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir "$root/docs" "$root/ops"

cat >"$root/docs/page.md" <<'END'
# Files in `--out`
## Limits
## Limits
```sh
# Only a comment
numbers[0](1)
```
END
cat >"$root/README.md" <<'END'
# Start
See [a page](docs/page.md#files-in---out), [its repeated heading](docs/page.md#limits-1), [this one](#start),
[a site](https://example.com/docs/absent.md), `ops/*.c`, `build/ops/add.o` and ops/add.c; `add` in `ops/add.c`.
END
echo '/* See docs/page.md#limits. */ void add(void);' >"$root/ops/add.c"
"$checker" "$root"

cat >>"$root/README.md" <<'END'
[No page](docs/absent.md), [no heading](docs/page.md#only-a-comment), [none here](#limits),
`ops/absent.c` and `ops/*.cu`; `ad` in `ops/add.c`.
END
echo '/* See docs/moved.md. */' >>"$root/ops/add.c"
if "$checker" "$root" 2>"$root/problems"; then
    echo "the checker accepted broken references"
    exit 1
fi
diff - "$root/problems" <<'END'
README.md:4: docs/absent.md does not exist
README.md:4: docs/page.md#only-a-comment does not exist
README.md:4: #limits does not exist
README.md:5: ops/absent.c does not exist
README.md:5: ops/*.cu does not exist
README.md:5: `ad` in `ops/add.c` does not exist
ops/add.c:2: docs/moved.md does not exist
END
