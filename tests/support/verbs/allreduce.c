// SPDX-License-Identifier: MIT
/*
 * allreduce COMPUTE_S BYTES: an MPI job that reduces its gradients in buckets, as DDP does, and
 * checks every sum. Rank 0 starts it, and reports.
 */
#include <mpi.h>

#include "rank.h"

#define BUCKETS 5

/* It sleeps between polls, since a guest has one CPU. */
static void await(int count, MPI_Request *requests)
{
	for (int polls = 1, done = 0; !done; polls++) {
		MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE);
		if (!done && polls % 4 == 0)
			usleep(4000);
	}
}

static void reduce(const long *own, long *sums, long length)
{
	MPI_Request requests[BUCKETS];
	long each = length / BUCKETS;

	for (int i = 0; i < BUCKETS; i++)
		MPI_Iallreduce(own + i * each, sums + i * each, each, MPI_LONG, MPI_SUM,
			       MPI_COMM_WORLD, &requests[i]);
	await(BUCKETS, requests);
	MPI_Ibarrier(MPI_COMM_WORLD, requests); /* as for the gradients' norm */
	await(1, requests);
}

int main(int count, char **arguments)
{
	long length = atol(arguments[2]) / sizeof(long) / BUCKETS * BUCKETS;
	long *own = malloc(length * sizeof(long)), *sums = malloc(length * sizeof(long));
	int rank, ranks;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	reduce(own, sums, length); /* it connects */
	double start = rank ? now() : await_start();

	for (long round = 0;; round++) {
		for (long i = 0; i < length; i++) {
			REQUIRE(!round || sums[i] == (i + round - 1) * ranks * (ranks + 1) / 2);
			own[i] = (i + round) * (rank + 1);
		}
		sleep_until(start + atof(arguments[1]));
		reduce(own, sums, length);
		start = now();
		if (!rank)
			report(start, 0);
	}
}
