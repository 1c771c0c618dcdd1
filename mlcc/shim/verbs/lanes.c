// SPDX-License-Identifier: MIT
/* Counts a process's bytes and bursts in its page, and reads there how to connect a queue pair. */
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "ccp/plan.h"
#include "lanes.h"

#define ECN_BITS 3

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;

struct lane *lanes_join(const struct lane *like)
{
	struct lane *lanes = page->lanes;

	pthread_mutex_lock(&joining);
	struct lane *end = lanes + page->lane_count;

	while (lanes < end && memcmp(lanes, like, offsetof(struct lane, mtu)))
		lanes += WAYS;
	if (lanes == page->lanes + MAX_LANES)
		lanes = NULL;
	for (int way = 0; lanes && way < WAYS; way++) {
		if (lanes == end) {
			memcpy(&lanes[way], like, offsetof(struct lane, queue_pairs));
			page->lane_count++;
		}
		lanes[way].queue_pairs++;
	}
	pthread_mutex_unlock(&joining);
	return lanes;
}

void lanes_leave(struct lane *lanes)
{
	for (int way = 0; way < WAYS; way++)
		lanes[way].queue_pairs--;
}

void lanes_after_fork(void)
{
	pthread_mutex_init(&joining, NULL);
}

void lane_count(struct lane *lane, u64 posted, u64 completed)
{
	if (posted) {
		lane->posted += posted;
		page->posted += posted;
	}
	if (completed) {
		lane->completed += completed;
		page->completed += completed;
	}
}

/* The caller's queue pair is locked and counted, so no other thread can start a burst meanwhile. */
static void start_burst(void)
{
	struct burst burst = {now_ns(), page->drained_ns, page->completed};

	if (burst.start_ns >= burst.last_end_ns + CCP_MIN_SILENCE_US * 1000) {
		page->bursts[page->burst_count % MAX_BURSTS] = burst;
		page->burst_count++;
	}
}

void lane_set_busy(struct lane *lane, bool busy)
{
	if (busy) {
		lane->busy++;
		if (page->busy++ == 0)
			start_burst();
	} else {
		atomic_store_explicit(&page->drained_ns, now_ns(), memory_order_relaxed);
		lane->busy--;
		page->busy--;
	}
}

/* NCCL's queue pairs that receive send only credits, so they must not use up the others' turns. */
uint32_t lane_next_label(const struct lane *lanes, bool receives)
{
	static _Atomic uint8_t turns[MAX_LANES];
	u64 count = ccp_min(ccp_excess(lanes->label_count, 1), MAX_LABELS);

	if (!count || !page->has_paths)
		return 0;
	return lanes->labels[turns[lanes - page->lanes + receives]++ % count];
}

static bool is_set_to(const char *variable, uint8_t value)
{
	const char *text = getenv(variable);
	char *end;

	return text && strtod(text, &end) == value && end != text;
}

/* A class of the program's own stays if the operator has not listed it, or it is for credits. */
uint8_t traffic_class_for(uint8_t own)
{
	u64 lossless = page->lossless, dscp = page->dscp % 64;

	if (!lease_holds(now_ns()) || !(lossless >> dscp & 1))
		return own;
	if (own >> 2 && !(lossless >> (own >> 2) & 1))
		return own;
	if (is_set_to("NCCL_IB_FIFO_TC", own) && !is_set_to("NCCL_IB_TC", own))
		return own;
	return dscp << 2 | (own & ECN_BITS);
}
