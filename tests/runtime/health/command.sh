# shellcheck shell=bash disable=SC2154,SC2016 # tests/tools/run.sh sets the variables; filters are jq's
# Tests `oarlock topo --check`, `--measure` and `oarlock bench collectives`. No timing is checked.

# write_host GPUS: writes a host with GPUs at the simulator's addresses, and a port that is up.
write_host() {
    local gpu device
    mkdir -p host/sys/{class/net/eth0/device,bus/pci/{devices,drivers/nvidia}}
    echo 1 | tee host/sys/class/net/eth0/{type,flags,carrier} >/dev/null
    for ((gpu = 0; gpu < $1; gpu++)); do
        device=$(printf host/sys/bus/pci/devices/0000:%02x:00.0 $((0x1a + gpu)))
        mkdir -p "$device"
        echo 0x10de >"$device/vendor"
        echo 0x030200 >"$device/class"
        ln -sfn ../../drivers/nvidia "$device/driver"
    done
    export OARLOCK_HOST_ROOT=$PWD/host OARLOCK_SIM_DEVICES=$1
}

test_verdicts() {
    export OARLOCK_CUDA_PLUGIN=
    write_host 0
    oarlock 1 topo --device cpu --check
    expect_status 0
    expect_once stdout "no NVIDIA GPU is on the bus"
    expect_once stdout "healthy: 0 faults, 0 not checked, 2 skipped"

    write_host 2
    export OARLOCK_CUDA_PLUGIN=$PWD/absent.so
    MOCK_NVML=" ; " oarlock 1 topo --device cpu --check --json
    expect_status 3
    expect_json '.[0] | has("gpus") and (.check | .verdict == "incomplete" and .faults == []
        and (.not_checked | map([.check, .subject])) == [["gpu", "0000:1a:00.0"], ["gpu", "0000:1b:00.0"]]
        and (.passed | map(.check) | unique) == ["ecc", "pcie", "port"])' stdout
    MOCK_NVML=" ;width=8" oarlock 1 topo --device cpu --check --expect-gpus 3
    expect_status 1
    expect_once stdout "pcie 0000:1b:00.0: its link runs at x8 of x16"
    expect_once stdout "faulty: 2 faults, 2 not checked"

    expect_refusal "--check needs the machine itself" oarlock 1 topo --check --input text.txt
    expect_refusal "--expect-gpus needs --check" oarlock 1 topo --expect-gpus 8
}

# Of three GPUs, the second rank sees only the first, which NVML refuses to the other rank.
test_ranks_combine_their_findings() {
    write_host 3
    local run=("$OARLOCK" topo --device cpu --threads 1 --check --json)
    launch 2 "$MPIEXEC" -n 1 "${noting_status[@]}" env MOCK_NVML="handle=4; ;errors=1" "${run[@]}" : \
        -n 1 "${noting_status[@]}" env MOCK_NVML=" ;handle=4;handle=4" OARLOCK_SIM_DEVICES=1 "${run[@]}"
    expect_status 1
    expect_json '.[0].check | def parts: map(select(.check == "ecc" or .check == "gpu") | .check + .subject[4:7]) | sort;
        (.faults | parts) == ["ecc:1c"] and (.passed | parts) == ["ecc:1a", "ecc:1b", "gpu:1a", "gpu:1c"]
        and (.not_checked | parts) == ["gpu:1b"]
        and any(.faults + .passed | .[]; .check == "rate")' stdout
}

test_measure() {
    oarlock 2 topo --device "$OARLOCK_TEST_DEVICE" --measure --json
    expect_status 0
    expect_json '.[0].measure | (.matmuls | map(.rank) | sort) == [0, 1] and all(.matmuls[]; .flops > 0)
        and (.pairs | map(.ranks) | sort) == [[0, 1]]
        and all(.pairs[]; .bytes_per_second > 0 and .link != "network")
        and (.slow != []) == any(.matmuls + .pairs | .[]; .slow)' stdout
}

# The larger size is beyond the period of the values, for each rank's part too.
few_calls=(--device "$OARLOCK_TEST_DEVICE" --min-bytes 1000 --max-bytes 64000 --factor 64 --iterations 2 --warmup 1)

test_collectives() {
    oarlock 3 bench collectives "${few_calls[@]}" --json
    expect_status 0
    expect_json '.[0] | .ranks == 3 and .wrong == 0 and (.rows | map([.op, .size, .count]) == [
        ["all_reduce", 1000, 250], ["all_reduce", 64000, 16000], ["all_gather", 960, 80], ["all_gather", 63984, 5332],
        ["reduce_scatter", 960, 80], ["reduce_scatter", 63984, 5332], ["broadcast", 1000, 250],
        ["broadcast", 64000, 16000], ["alltoall", 960, 80], ["alltoall", 63984, 5332], ["sendrecv", 1000, 250],
        ["sendrecv", 64000, 16000]])' stdout
    expect_json '.[0].rows | all(. as $row
        | ({all_reduce: (4 / 3), broadcast: 1, sendrecv: 1}[.op] // (2 / 3)) as $factor
        | (.algbw | near($row.size / $row.time_us / 1000; 1e-9)) and (.busbw | near($row.algbw * $factor; 1e-9)))' stdout
}

test_wrong_values() {
    local run=("$OARLOCK" bench collectives "${few_calls[@]}" --dtype bf16)
    ASAN_OPTIONS+=:verify_asan_link_order=0 launch 2 "$MPIEXEC" -n 1 "${noting_status[@]}" "${run[@]}" : \
        -n 1 "${noting_status[@]}" env LD_PRELOAD="$WRONG_VALUE" "${run[@]}"
    expect_status 1
    expect_once stderr "the collectives gave 12 wrong values"
    [[ $(grep -c '^# Out of bounds values : 2 FAILED$' stdout) == 6 ]] || fail "expected six tables that failed"
    grep -qE '^ +64000 +32000 +bfloat16 +none +0( +[0-9.]+){3} +1$' stdout || fail "the broadcast's row is missing"

    expect_refusal "'ops?' is not a benchmark" oarlock 1 bench 'ops?'
    expect_refusal "is above --max-bytes" oarlock 1 bench collectives --min-bytes 2MiB --max-bytes 1MiB
    expect_refusal "too little for all_gather" oarlock 1 bench collectives --device cpu --max-bytes 8
    expect_refusal "does not fit" oarlock 1 bench collectives --device cpu --max-bytes 9000TB
}
