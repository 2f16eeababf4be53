/* Runs the host's small collectives as exchanges along the edges of a binomial tree.
 *
 * A rank's parent and children are 1, 2, 4... places away from it, like the peers with which it compares
 * signatures. It therefore sends at most ceil(log2(ranks)) messages, and opens no new connection.
 *
 * A payload goes up the tree, and the root's comes back down. The payload's head is reduced on the way. Only
 * the root finishes the reduction, so all ranks get the same bits, and the order of the sum depends only on
 * the number of ranks. After the head come the ranks' entries, which are gathered. A subtree's ranks are
 * consecutive, and so are its entries. */
#ifndef OLK_COMM_MPI_TREE_H
#define OLK_COMM_MPI_TREE_H

#include "comm/channel.h"

typedef struct olk_tree {
    olk_channel *channel; /* a host channel */
    int rank, ranks;
    int root;
    bool only_down; /* makes it a broadcast, which alone may have a root other than 0 */

    /* This starts as the rank's head followed by its own entry, and ends as the reduced head followed by all
     * entries. */
    char *payload;
    char *arrival; /* has room for another full payload, unless `only_down` */
    int64_t head_bytes;
    void (*reduce)(void *head, const void *from_later_ranks, const void *context);
    const void *context;
    const int64_t *offsets; /* [ranks + 1] offsets of the entries, or NULL if each has `entry_bytes` */
    int64_t entry_bytes;

    int pass; /* these two start as zero */
    bool exchanging;
} olk_tree;

/* Returns ceil(log2(ranks)), the height of a binomial tree over that many ranks. */
int olk_tree_levels(int ranks);

/* Returns the size of the full payload. */
int64_t olk_tree_bytes(const olk_tree *tree);

/* Starts or continues the collective, and never waits. If the collective is abandoned, the channel must be
 * drained before the buffers are used again. */
olk_result olk_tree_poll(olk_device *device, olk_tree *tree);

#endif
