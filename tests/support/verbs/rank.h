/* SPDX-License-Identifier: MIT */
/* What the ranks here share with the replayer: how they start, and report each iteration. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? 0 : (printf("failed: %s\n", #condition), exit(1), 0))

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void sleep_until(double time)
{
	double left = time - now();

	usleep(left > 0 ? left * 1e6 : 0);
}

static double await_start(void)
{
	double start;

	setlinebuf(stdout);
	puts("{\"ready\": true}");
	REQUIRE(scanf("%lf", &start) == 1);
	return start;
}

/* `stall` is the iteration's longest wait for a completion, where that is known. */
static void report(double end, double stall)
{
	printf("{\"end\": %f, \"stall\": %f}\n", end, stall);
}
