#!/usr/bin/env bash
# Usage: run.sh CASE
# Runs the function test_CASE in a fresh folder. tests/system/install/CMakeLists.txt sets the variables in capitals.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source_tree=${here%/tests/system/install}
: "${BUILD:?}" "${VERSION:?}" "${LIB:?}" "${CMAKE:?}" "${CPACK:?}" "${MPICC:?}" "${MPIEXEC:?}" "${PLUGIN?}"

fail() {
    echo "FAILED at line ${BASH_LINENO[0]}: $*"
    exit 1
}

needs() {
    command -v "$1" >/dev/null || { echo "skipped: there is no $1" && exit 77; }
}

# Shows a command's output only if it fails.
quietly() {
    "$@" >"$scratch/log" 2>&1 || fail "$*"$'\n'"$(tail -n 60 "$scratch/log")"
}

# Installs the build elsewhere, and moves it to $prefix. Naming the components keeps install_manifest.txt as it is.
install_and_move() {
    for component in oarlock cuda; do
        DESTDIR=$scratch/staged quietly "$CMAKE" --install "$BUILD" --prefix /opt/oarlock \
            --component "$component" --strip
    done
    mv "$scratch/staged/opt/oarlock" "$prefix"
}

copy_project() {
    mkdir project
    cp "$here/project/CMakeLists.txt" "$source_tree"/examples/tutorial/{first.c,rings.h} project
}

expect_program_learns() {
    "$MPIEXEC" -n 2 "$1" | awk '{ print } END { exit !($2 == 60 && $4 > 0 && $4 < 0.02) }' || fail "$1 did not learn"
}

# expect_command_learns PREFIX: with that prefix's own library.
expect_command_learns() {
    [[ $(ldd "$1/bin/oarlock") == *"liboarlock.so.${VERSION%%.*} => $1/"* ]] || fail "the library is not the prefix's"
    mkdir tiny
    echo '{"model_type": "llama", "vocab_size": 256, "hidden_size": 16, "intermediate_size": 16,
           "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 16}' >tiny/config.json
    printf 'heave ho %.0s' {1..200} >text.txt
    quietly "$MPIEXEC" -n 2 "$1/bin/oarlock" train --model tiny --data text.txt --batch 4 --steps 20 --lr 0.02
    jq --slurp --exit-status 'map(.loss | values) | length == 20 and last < first / 2' out/metrics.jsonl ||
        fail "the command did not learn"
    [[ -s out/model/model.safetensors ]] || fail "the command saved no model"
}

# expect_files PREFIX PLUGIN: the programs and libraries are exactly these, and no file names the trees that built it.
expect_files() {
    local expected=(bin/oarlock "$LIB"/liboarlock.so{,".${VERSION%%.*}",".$VERSION"} ${2:+"$LIB/$2"})
    diff <(printf '%s\n' "${expected[@]}" | sort) <(cd "$1" && printf '%s\n' bin/* "$LIB"/*.so* | sort) ||
        fail "$1 has the wrong programs and libraries"
    diff -r "$source_tree/include" "$1/include" || fail "$1 has the wrong headers"
    ! grep -rlF -e "$source_tree/" -e "$BUILD" "$1"/{bin,"$LIB"} || fail "those files name the checkout or the build"
}

# A library of the driver's name makes a job look for the plug-in, which then finds no GPU.
expect_plugin_loads() {
    mkdir driver
    "$CC" -shared -x c /dev/null -o driver/libcuda.so.1
    (unset CUDA_VISIBLE_DEVICES && LD_LIBRARY_PATH=$PWD/driver LD_DEBUG=files LD_DEBUG_OUTPUT=$PWD/loads "$1") || true
    grep -qF "calling init: $prefix/$LIB/$PLUGIN" loads.* || fail "the prefix's plug-in was not loaded"
}

test_moved_prefix() {
    needs jq
    install_and_move
    expect_files "$prefix" "$PLUGIN"
    ! nm --dynamic --defined-only "$prefix/$LIB"/*.so | grep -E '^[0-9a-f]+ ' | grep -v ' T olk_' ||
        fail "only olk_ functions should be exported"
    expect_command_learns "$prefix"

    copy_project
    mkdir -p "root/$(dirname "$LIB")" && ln -s "$prefix/$LIB" "root/$LIB" # as /lib is a link to /usr/lib
    quietly "$CMAKE" -S project -B build -DCMAKE_PREFIX_PATH="$PWD/root" -DWANTED_VERSION="$VERSION"
    quietly "$CMAKE" --build build
    expect_program_learns build/first
    [[ -z $PLUGIN ]] || expect_plugin_loads build/first
    ! "$CMAKE" build -DWANTED_VERSION=$((${VERSION%%.*} + 1)) &>refusal || fail "a later version was found"
    grep -qF "version: $VERSION" refusal || fail "$(<refusal)"
}

# The tutorial builds by pkg-config.
test_tutorial() {
    install_and_move
    PKG_CONFIG_PATH=$prefix/$LIB/pkgconfig "$here/follow.sh" "$source_tree"/{docs/guides/tutorial.md,examples/tutorial}
}

# Commits the sources as they are now, whether or not they are a checkout.
make_repository() {
    local folders=(CMakeLists.txt cmake include docs README.md) list
    for list in "$source_tree"/*/CMakeLists.txt; do
        folders+=("$(basename "${list%/*}")")
    done
    export GIT_CONFIG_GLOBAL=/dev/null
    unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
    git init --quiet --bare --initial-branch=main "$1"
    git -C "$source_tree" --git-dir="$1" --work-tree=. add "${folders[@]}"
    git -C "$source_tree" --git-dir="$1" --work-tree=. -c user.name=test -c user.email=test@localhost commit -qm Sources
}

test_fetch_content() {
    needs git
    needs jq
    make_repository "$scratch/oarlock.git"
    copy_project
    quietly "$CMAKE" -S project -B build -DOARLOCK_URL="file://$scratch/oarlock.git" -DOARLOCK_CUDA=OFF \
        -DOARLOCK_INSTALL=ON -DCMAKE_INSTALL_LIBDIR="$LIB" -DMPI_C_COMPILER="$MPICC"
    quietly "$CMAKE" --build build --parallel "$(nproc)"
    expect_program_learns build/first
    local programs
    programs=$(find build/_deps/oarlock-build -name CMakeFiles -prune -o -type f -executable -printf '%f\n' | sort)
    [[ $programs == "liboarlock.so.$VERSION"$'\n'oarlock ]] || fail "the parent project built: $programs"

    quietly "$CMAKE" --install build --prefix "$scratch/installed"
    rm -rf build "$scratch/oarlock.git"
    mv "$scratch/installed" "$prefix"
    expect_command_learns "$prefix"
}

test_packages() {
    quietly "$CPACK" --config "$BUILD/CPackConfig.cmake" -B packages
    mkdir "$prefix"
    tar --extract --file packages/oarlock-"$VERSION"-linux-*.tar.gz --strip-components 1 --directory "$prefix"
    expect_files "$prefix" "$PLUGIN"
    [[ $("$prefix/bin/oarlock" --version) == *"$VERSION"* ]] || fail "the tarball's command does not run"

    needs dpkg-shlibdeps
    local depends
    depends=$(dpkg-deb --field packages/oarlock_*.deb Depends)
    [[ $depends == *libjansson* && $depends == *libpopt* && ! $depends =~ cuda|cublas|nccl|nvidia ]] ||
        fail "the package depends on $depends"
    dpkg-deb --extract packages/oarlock_*.deb root
    expect_files root/usr ""
    [[ -n $PLUGIN ]] || return 0
    [[ $(dpkg-deb --field packages/oarlock-cuda_*.deb Depends) == "oarlock (= $VERSION)" ]] ||
        fail "the plug-in's package should depend only on the other"
    dpkg-deb --extract packages/oarlock-cuda_*.deb root
    expect_files root/usr "$PLUGIN"
}

scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/moved
mkdir "$scratch"/{mpi,work}
cd "$scratch/work"
export OMPI_MCA_orte_tmpdir_base=$scratch/mpi CUDA_VISIBLE_DEVICES=
unset OARLOCK_CUDA_PLUGIN CMAKE_BUILD_TYPE
"test_$1"
