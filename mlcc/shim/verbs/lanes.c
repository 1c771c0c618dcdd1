// SPDX-License-Identifier: MIT
/*
 * Counts a process's bytes and bursts in its page, and holds each lane to its ceiling.
 *
 *	with its turn:  a message goes once those before it have all but left, at the ceiling
 *	waiting:        it goes once it has been held for as long as it would take at the trickle
 *
 * A message is never cut up, so a waiting lane that paid afterwards would get a whole one for
 * nothing. Neither rule needs a completion, which only comes if the program polls.
 */
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/param.h>

#include "lanes.h"

/* As CCP_MIN_SILENCE_US: a shorter pause does not end a burst. */
#define MIN_SILENCE_NS 800000
/* What may lie in the NIC's queue, at the ceiling. It outlasts a tick of agent.c's thread. */
#define LEAD_S 0.002
/* A lane that was served late makes up for this much. */
#define CATCH_UP_S 0.01
/* A longer lease is on another clock, as in a time namespace, and might never end. */
#define MAX_LEASE_NS (1000 * MS)
#define ECN_BITS 3

static struct pacer {
	pthread_mutex_t lock;
	double debt; /* bytes let go that have yet to leave */
	u64 debt_ns, trickled_ns;
} pacers[MAX_LANES];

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
			pacers[page->lane_count] =
				(struct pacer){.lock = PTHREAD_MUTEX_INITIALIZER};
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
	if (posted)
		lane->posted += posted;
	if (completed) {
		lane->completed += completed;
		page->completed += completed;
	}
}

/* The caller's queue pair is locked and counted, so no other thread can start a burst meanwhile. */
static void start_burst(void)
{
	struct burst burst = {now_ns(), page->drained_ns, page->completed};

	if (burst.start_ns >= burst.last_end_ns + MIN_SILENCE_NS) {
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

static bool lease_holds(u64 now)
{
	return page->lease_end_ns - now <= MAX_LEASE_NS;
}

static double seconds(u64 from_ns, u64 to_ns)
{
	return to_ns > from_ns ? (to_ns - from_ns) / 1e9 : 0;
}

/* Whether a message may go now, which it then must. `held_since_ns` is 0 for a new one. */
bool lane_admits(struct lane *lane, u64 size, u64 held_since_ns)
{
	struct pacer *pacer = &pacers[lane - page->lanes];
	double rate = lane->rate;
	bool admitted;
	u64 now;

	if (!rate || size < BULK_BYTES || !lease_holds(now = now_ns()))
		return true;
	double held_s = held_since_ns ? seconds(held_since_ns, now) : 0;

	pthread_mutex_lock(&pacer->lock);
	if (lane->waiting) {
		admitted = rate * MIN(held_s, seconds(pacer->trickled_ns, now)) >= size;
		pacer->trickled_ns = admitted ? now : pacer->trickled_ns;
		pacer->debt = 0;
	} else {
		pacer->debt -= rate * MIN(seconds(pacer->debt_ns, now),
					  pacer->debt / rate + MIN(held_s, CATCH_UP_S));
		admitted = pacer->debt <= MAX(rate * LEAD_S, 2 * BULK_BYTES);
		pacer->debt += admitted ? size : 0;
	}
	pacer->debt_ns = now;
	pthread_mutex_unlock(&pacer->lock);
	return admitted;
}

/* A class of the program's own that the operator has not listed stays. */
uint8_t traffic_class_for(uint8_t own)
{
	u64 lossless = page->lossless, dscp = page->dscp % 64;

	if (!lease_holds(now_ns()) || !(lossless >> dscp & 1))
		return own;
	if (own >> 2 && !(lossless >> (own >> 2) & 1))
		return own;
	return dscp << 2 | (own & ECN_BITS);
}
