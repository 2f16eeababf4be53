/* Finds the nearest NIC for each rank. This is only reported: NCCL makes its own choice, by the same
 * distances. */
#include <stdlib.h>
#include <string.h>

#include "runtime/hardware/affinity/assignment.h"

/* A NIC in a slot this slow is probably only for management. */
#define SLOW_SLOT_BYTES_PER_SECOND 4e9

/* Applies a list such as NCCL_IB_HCA. It holds prefixes, each perhaps with a ":port". A leading ^ excludes
 * them, and a leading = makes them exact names. */
static bool is_selected(const char *list, const char *name) {
    if (!list || !list[0])
        return true;
    bool excludes = list[0] == '^';
    if (excludes)
        list++;
    bool exact = list[0] == '=';
    if (exact)
        list++;
    for (const char *entry = list; *entry; entry += strspn(entry, ",")) {
        size_t length = strcspn(entry, ":,");
        if (length > 0 && strncmp(entry, name, length) == 0 && (!exact || name[length] == '\0'))
            return !excludes;
        entry += strcspn(entry, ",");
    }
    return excludes;
}

static bool is_allowed(const olk_topology *topology, const olk_pci_device *nic) {
    if (!topology->is_this_host)
        return true;
    const char *disabled = getenv("NCCL_IB_DISABLE");
    if (nic->rdma && disabled && strcmp(disabled, "1") == 0)
        return false;
    return is_selected(getenv(nic->rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME"), nic->interface);
}

/* Each of these outweighs all that follow it together. Nearness is a link's kind, which is below 16. */
enum {
    ALLOWED = 1 << 8,
    UP = 1 << 7,
    RDMA = 1 << 6,
    EACH_STEP_NEARER = 1 << 2,
    INFINIBAND = 1 << 1,
    FAST_SLOT = 1
};

/* Scores a NIC for a rank. Among equal scores, the NIC with the fewest ranks wins. */
static int score_of(const olk_topology *topology, const olk_seat *seat, int gpu, int device) {
    const olk_attached_device *nic = &topology->devices[device];
    int score = 0;
    if (is_allowed(topology, &nic->about))
        score += ALLOWED;
    if (!nic->about.down)
        score += UP;
    if (nic->about.rdma)
        score += RDMA;
    if (gpu >= 0)
        score += EACH_STEP_NEARER * (int)olk_topology_link(topology, gpu, device).kind;
    else if (olk_cpu_sets_meet(&nic->about.cpus, &seat->cpus))
        score += EACH_STEP_NEARER;
    if (nic->is_infiniband)
        score += INFINIBAND;
    if (nic->about.pcie_bytes_per_second > SLOW_SLOT_BYTES_PER_SECOND)
        score += FAST_SLOT;
    return score;
}

void olk_assign_nics(const olk_topology *topology, olk_seating *seating) {
    int first = topology->info.gpus, users[OLK_MAX_NICS] = {0};
    for (int rank = 0; rank < seating->count && topology->info.nics > 0; rank++) {
        olk_seat *seat = &seating->assignments[rank].seat;
        int gpu = olk_topology_find(topology, seat->gpu), best = 0, best_score = -1;
        for (int nic = 0; nic < topology->info.nics; nic++) {
            int score = score_of(topology, seat, gpu, first + nic);
            if (score > best_score || (score == best_score && users[nic] < users[best])) {
                best = nic;
                best_score = score;
            }
        }
        users[best]++;
        memcpy(seat->nic, topology->devices[first + best].about.pci, sizeof seat->nic);
    }
}
