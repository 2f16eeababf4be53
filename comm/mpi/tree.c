/* Walks the binomial tree, with one exchange in flight at a time. */
#include "comm/mpi/tree.h"

#include <string.h>

#include "comm/mpi/host_channel.h"
#include "runtime/core/arithmetic.h"

/* `parent` and `child` are positions, counted from the root. The child's subtree has up to `child - parent`
 * ranks. */
typedef struct edge {
    int parent, child;
    bool upward;
} edge;

int olk_tree_levels(int ranks) {
    int levels = 0;
    while ((int64_t)1 << levels < ranks)
        levels++;
    return levels;
}

static int own_position(const olk_tree *tree) {
    return (tree->rank + tree->ranks - tree->root) % tree->ranks;
}

/* The passes go up through the levels and then down again. Returns false if this rank has no part in the
 * current one. */
static bool edge_of_pass(const olk_tree *tree, edge *found) {
    int levels = olk_tree_levels(tree->ranks), position = own_position(tree);
    bool upward = tree->pass < levels;
    int distance = 1 << (upward ? tree->pass : 2 * levels - 1 - tree->pass);
    *found = (edge){position & ~distance, position | distance, upward};
    return position % distance == 0 && found->child < tree->ranks && !(upward && tree->only_down);
}

static int64_t bytes_of_entries(const olk_tree *tree, int first, int end) {
    end = (int)olk_min_i64(end, tree->ranks);
    return tree->offsets ? tree->offsets[end] - tree->offsets[first] : (end - first) * tree->entry_bytes;
}

static int64_t bytes_of_subtree(const olk_tree *tree, edge along) {
    return bytes_of_entries(tree, along.child, along.child + (along.child - along.parent));
}

int64_t olk_tree_bytes(const olk_tree *tree) {
    return tree->head_bytes + bytes_of_entries(tree, 0, tree->ranks);
}

static olk_transfer exchange_along(const olk_tree *tree, edge along) {
    bool is_child = along.child == own_position(tree);
    int peer = ((is_child ? along.parent : along.child) + tree->root) % tree->ranks;
    int64_t bytes = along.upward ? tree->head_bytes + bytes_of_subtree(tree, along) : olk_tree_bytes(tree);
    if (is_child == along.upward)
        return olk_host_send(tree->payload, bytes, peer);
    return olk_host_receive(along.upward ? tree->arrival : tree->payload, bytes, peer);
}

static void take_in_subtree(olk_tree *tree, edge along) {
    tree->reduce(tree->payload, tree->arrival, tree->context);
    memcpy(tree->payload + tree->head_bytes + bytes_of_entries(tree, along.parent, along.child),
           tree->arrival + tree->head_bytes, (size_t)bytes_of_subtree(tree, along));
}

olk_result olk_tree_poll(olk_device *device, olk_tree *tree) {
    for (edge along; tree->pass < 2 * olk_tree_levels(tree->ranks); tree->pass++) {
        if (!edge_of_pass(tree, &along))
            continue;
        olk_transfer exchange = exchange_along(tree, along);
        olk_result result;
        if (tree->exchanging)
            result = olk_host_channels.poll(device, tree->channel);
        else
            result = olk_host_channels.start(device, tree->channel, &exchange);
        tree->exchanging = result != OLK_DONE;
        if (result != OLK_DONE)
            return result;
        if (along.upward && along.parent == own_position(tree))
            take_in_subtree(tree, along);
    }
    return OLK_DONE;
}
