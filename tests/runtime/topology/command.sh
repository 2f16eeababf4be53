# shellcheck shell=bash disable=SC2154 # tests/tools/run.sh sets the variables
# Tests `oarlock topo`, and the other commands on hosts that the launcher filled round-robin.
unset CUDA_VISIBLE_DEVICES

# on_hosts HOSTS ARGUMENT...: HOSTS has a letter for each rank.
on_hosts() {
    launch ${#1} "$MPIEXEC" -n ${#1} "${noting_status[@]}" env MOCK_HOSTS="$1" LD_PRELOAD="$MOCK_HOSTS_LIBRARY" \
        "$OARLOCK" "${@:2}"
    expect_status 0
}

test_files() {
    "$TEST_TOPOLOGY" server.xml
    CUDA_VISIBLE_DEVICES=7,0 oarlock 1 topo --input server.xml --ranks 2 --json --svg server.svg
    expect_status 0
    expect_json '.[0] | (.gpus | length) == 8 and .gpus[4].pci == "0000:40:00.0"
        and .gpus[4].cpus == [4, 5, 6, 7, 20, 21, 22, 23] and (.nics | map(.interface))[:2] == ["mlx5_0", "eth0"]
        and (.links | length) == 66 and (.links[4] | [.from, .to, .link]) == ["0000:04:00.0", "0000:80:00.0", "NV2"]
        and (.ranks | map([.rank, .gpu, .cpus[0], .nic]))
            == [[0, "0035:04:00.0", 12, "0000:90:00.0"], [1, "0000:04:00.0", 0, "0000:06:00.0"]]
        and (.warnings | length) == 1' stdout
    expect_once stderr "warning: rank 1 has a V100"
    expect_once server.svg '&#60;script&#62;&#38;?'
    [[ $(grep -c '>NV2<' server.svg) == 2 ]] || fail "the picture lacks the matrix"

    oarlock 1 topo server.xml --ranks 2 --device cpu
    expect_status 0
    expect_once stdout "2 packages, 4 NUMA nodes, 16 cores (32 CPUs), 4.0 GiB, 8 GPUs, 4 NICs"
    expect_once stdout "GPU0       X   PIX   PXB   PHB   SYS   NV2   SYS   SYS   PIX  NODE   SYS   SYS"
    expect_once stdout "   1         1  -      NIC3   8 own            8  8-15,24-31  0-31"

    expect_refusal "text.txt is not a topology" oarlock 1 topo --input text.txt --svg made.svg
    expect_refusal "would overwrite --input" oarlock 1 topo server.xml --svg ./server.xml
    expect_refusal "3 tensor-parallel ranks do not divide" oarlock 1 topo server.xml --ranks 8 --tp 3
}

test_launched() {
    on_hosts abcab topo --json --device cpu
    expect_json '.[0] | (.hosts | map(.names | length)) == [2, 1] and (.ranks | map(.rank)) == [0, 1, 2, 3, 4]
        and all(.ranks[]; .gpu == null and .cpus != [] and .cpus - .given_cpus == [])' stdout
    on_hosts abab topo --tp 2 --device cpu
    expect_once stdout "and 1 alike"
    expect_once stdout "ranks 1 3"
    OARLOCK_CUDA_PLUGIN=./absent.so oarlock 1 topo --json
    expect_status 0
    expect_json '.[0] | (.warnings[0] | test("a job would not start.*absent.so")) and (.ranks | length) == 1' stdout

    [[ $("$MPIEXEC" --version) =~ Open\ MPI|OpenRTE && $(nproc) == $(nproc --all) ]] &&
        (($(jq '.cores | length' stdout) > 1)) || return 0
    launch 1 "$MPIEXEC" -n 1 --bind-to core "${noting_status[@]}" "$OARLOCK" topo --json --device cpu
    expect_json '.[0] | .ranks[0].threads == 1 and (.warnings[0] | test("--bind-to none"))' stdout
    OMP_PROC_BIND=true oarlock 1 topo --json --device cpu
    expect_json '.[0] | .ranks[0].cpus == .cpus and .warnings == []' stdout
}

# Only NVML knows of these GPUs. At first it withholds one, so that CUDA's numbers start at the next.
test_driver() {
    export LD_LIBRARY_PATH=$MOCK_NVML_FOLDER${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} OARLOCK_SIM_DEVICES=4
    MOCK_NVML='handle=6;links=ssss;links=ss.s' CUDA_VISIBLE_DEVICES=1 oarlock 1 topo --json --ranks 1
    expect_json '.[0] | [.gpus[] | select(.name == "Mock").pci[5:7]] == ["1b", "1c"] and .ranks[0].gpu == "0000:1c:00.0"
        and any(.links[]; [.from, .link, .kind, .bytes_per_second] == ["0000:1b:00.0", "NV3", "nvswitch", 75e9])' stdout

    export MOCK_NVML='links=22;links=33;links=00;links=11'
    oarlock 1 topo --json --ranks 4 --tp 2
    expect_json '.[0].ranks | map(.gpu[5:7]) == ["1a", "1c", "1b", "1d"]' stdout
    [[ $OARLOCK_TEST_DEVICE == cuda ]] || return 0
    mv stdout planned
    oarlock 4 topo --json --tp 2
    expect_json 'map(.ranks) | .[0] == .[1]' planned stdout
}

# The checkpoint is written with the ranks in one order, and read with them in another.
test_round_robin_hosts() {
    local run=("${quick[@]}" --data text.txt --batch 6 --dropout 0.2 --lr 1e-3 --schedule constant --warmup 0)
    oarlock 1 "${run[@]}" --steps 4 --out reference
    on_hosts abab "${run[@]}" --steps 2 --tp 2 --zero 3
    on_hosts abba "${run[@]}" --steps 4 --tp 2 --pp 2
    expect_same_metrics out reference 1e-5
    expect_weights_near out reference

    local sample=(generate --model out/model --prompt stroke --tokens 8 --temperature 0 --json --device cpu --dtype f32)
    oarlock 1 "${sample[@]}"
    mv stdout expected
    on_hosts abab "${sample[@]}" --tp 2
    cmp stdout expected || fail "the logits were read from the wrong rank"
}
