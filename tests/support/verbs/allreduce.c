// SPDX-License-Identifier: MIT
/* allreduce COMPUTE_S BYTES: an MPI job that checks every sum. Rank 0 starts it, and reports. */
#include <mpi.h>

#include "rank.h"

int main(int count, char **arguments)
{
	long length = atol(arguments[2]) / sizeof(long);
	long *own = malloc(length * sizeof(long)), *sums = malloc(length * sizeof(long));
	int rank, ranks;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Allreduce(own, sums, length, MPI_LONG, MPI_SUM, MPI_COMM_WORLD); /* it connects */
	double start = rank ? now() : await_start();

	for (long round = 0;; round++) {
		for (long i = 0; i < length; i++) {
			REQUIRE(!round || sums[i] == (i + round - 1) * ranks * (ranks + 1) / 2);
			own[i] = (i + round) * (rank + 1);
		}
		sleep_until(start + atof(arguments[1]));
		MPI_Allreduce(own, sums, length, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		start = now();
		if (!rank)
			report(start);
	}
}
