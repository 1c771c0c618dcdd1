// SPDX-License-Identifier: MIT
/*
 * Obeys the law of kernel/ccp/claims.h, and lets messages go at the speed that it allows:
 *
 *	by the clock       once those before it have all but left, at the plan's rate
 *	by completions     while little is in flight, so that a faster link is not left idle
 *
 * Neither would do alone: a completion only comes if the program signals and polls. A message is
 * never cut up, so a job that waits sends none. The law bounds its wait.
 *
 * Threads and processes decide at the same time, as sockets do. A lost write costs one decision.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ccp/claims.h"
#include "ccp/ranks.h"
#include "lanes.h"
#include "turns.h"

/* Bytes in flight are believed for this many times what they should take, and as many queues. */
#define PATIENCE 4
#define STALL_QUEUES 2

static const struct ccp_posted_claim *board;
static struct ccp_ranks *_Atomic shared;
static int bell = -1;

/* A new mapping takes the old one's place, so no thread is ever left with a stale pointer. */
static void *map(const void *old, size_t size, int access, int fd)
{
	void *memory = mmap((void *)old, size, access, MAP_SHARED | (old ? MAP_FIXED : 0), fd, 0);

	close(fd);
	return memory == MAP_FAILED ? (void *)old : memory;
}

void turns_join(const int fds[TURN_FDS])
{
	if (bell < 0) {
		bell = fds[BELL_FD];
	} else {
		dup3(fds[BELL_FD], bell, O_CLOEXEC);
		close(fds[BELL_FD]);
	}
	board = map(board, CCP_MAX_CLAIMS * sizeof(*board), PROT_READ, fds[BOARD_FD]);
	shared = map(shared, sizeof(*shared), PROT_READ | PROT_WRITE, fds[RANKS_FD]);
}

void turns_after_fork(void)
{
	shared = NULL;
	close(bell);
	bell = -1;
}

static u64 plan_rate(void)
{
	struct ccp_ranks *ranks = shared;

	if (!ranks || !board || !page->rank)
		return 0;
	return ccp_min(READ_ONCE(ranks->job.plan.rate), CCP_MAX_RATE);
}

u64 turns_queue_ns(void)
{
	return plan_rate() && lease_holds(now_ns()) ? shared->job.plan.queue_ns : 0;
}

/* `coming` bytes are being posted. */
static struct ccp_rank add_up(u64 coming)
{
	struct ccp_rank *own = &shared->ranks[(page->rank - 1) % CCP_MAX_RANKS], sum = {0};
	u64 count = ccp_min(shared->count, CCP_MAX_RANKS), acked = page->completed,
	    held = page->held;
	u64 in_flight = page->busy ? ccp_excess(page->posted, acked + held) : 0;

	*own = (struct ccp_rank){acked, held + coming, in_flight, page->busy + !!coming};
	for (const struct ccp_rank *rank = shared->ranks; rank < shared->ranks + count; rank++) {
		sum.acked += rank->acked;
		sum.unsent += rank->unsent;
		sum.in_flight += rank->in_flight;
		sum.busy += rank->busy;
	}
	return sum;
}

/*
 * A message that slips into a rival's stall holds that up for its whole length. So a claim outlasts
 * a stall short of the goal. At the goal it waits for the last completions, whose ACKs a rival's
 * first message would hold up too. But only for half a queue, since a program may poll late.
 */
static void look_ahead(struct ccp_job *job, u64 rate, u64 now)
{
	u64 posted = ccp_delivered_of_burst(job) + job->in_flight, queue_ns = job->plan.queue_ns;
	u64 leaving_ns =
		ccp_min(ccp_excess(shared->free_ns + queue_ns, now), CCP_MAX_SPAN_US * 1000ULL);

	if (job->unsent || !job->plan.rival_count)
		return;
	if (posted + BULK_BYTES < job->expected.goal) {
		if (now < shared->moved_ns + STALL_QUEUES * queue_ns)
			job->unsent = ccp_bytes_in(queue_ns, rate);
	} else if (job->expected.goal) {
		job->in_flight = ccp_min(job->in_flight, ccp_bytes_in(leaving_ns, rate));
	}
}

static void decide(u64 coming, u64 rate, u64 now)
{
	struct ccp_job *job = &shared->job;
	struct ccp_rank sum = add_up(coming);
	u64 patience_ns = PATIENCE * (ccp_time_ns(sum.in_flight, rate) + job->plan.queue_ns);

	if (sum.acked != job->acked)
		shared->moved_ns = now;
	if (sum.busy && !job->busy_sockets) {
		shared->moved_ns = now;
		if (now / 1000 >= job->drained_us + CCP_MIN_SILENCE_US)
			job->burst_acked = sum.acked;
	}
	if (job->busy_sockets)
		job->drained_us = now / 1000;
	job->acked = sum.acked;
	job->unsent = sum.unsent;
	job->in_flight = now < shared->moved_ns + patience_ns ? sum.in_flight : 0;
	job->busy_sockets = sum.busy;
	look_ahead(job, rate, now);
	if (ccp_decide(board, job, &shared->own, rate, now))
		eventfd_write(bell, 1);
}

void turns_update(void)
{
	u64 rate = plan_rate(), now;

	if (rate && lease_holds(now = now_ns()))
		decide(0, rate, now);
}

bool turns_admit(u64 size, bool is_held)
{
	u64 rate = plan_rate(), now, in_flight_ns, queue_ns, free_ns;
	const struct ccp_job *job;

	if (!rate || !lease_holds(now = now_ns()))
		return true;
	job = &shared->job;
	decide(is_held ? 0 : size, rate, now);
	if (!job->plan.rival_count)
		return true;
	if (job->speed < CCP_LEAST_SPEED || !(rate = rate * job->speed / CCP_WHOLE))
		return false;
	queue_ns = job->plan.queue_ns;
	in_flight_ns = ccp_time_ns(job->in_flight, rate);
	free_ns = ccp_max(ccp_min(shared->free_ns, now + in_flight_ns), now);
	if (free_ns > now + queue_ns)
		return false;
	shared->free_ns = free_ns + ccp_time_ns(size, rate);
	shared->moved_ns = now;
	return true;
}
