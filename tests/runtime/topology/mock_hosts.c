/* Makes one machine look like several. Character r of MOCK_HOSTS names the host of rank r, as in "abab". */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

__attribute__((visibility("default"))) int MPI_Comm_split_type(MPI_Comm comm, int split_type, int key,
                                                               MPI_Info info, MPI_Comm *newcomm) {
    const char *hosts = getenv("MOCK_HOSTS");
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!hosts || (size_t)rank >= strlen(hosts))
        return PMPI_Comm_split_type(comm, split_type, key, info, newcomm);
    return MPI_Comm_split(comm, hosts[rank], key, newcomm);
}
