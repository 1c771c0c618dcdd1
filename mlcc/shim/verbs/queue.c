// SPDX-License-Identifier: MIT
/*
 * A queue pair's deferred sends, and the count of its bytes.
 *
 *	1. The device gets requests in the order in which they were posted.
 *	2. A request is deferred only if the device is sure to take it. Before any other, all
 *	   that is deferred goes out. So each error is the device's own, at its own call.
 *	3. Completions are the device's own, and are only read here.
 *
 * A provider may take a completion queue's lock while it posts, and holds that during an extended
 * poll. So a completion never waits for a queue pair's lock: whoever has it settles on leaving.
 */
#include <stddef.h>
#include <string.h>

#include "libc.h"
#include "queue.h"
#include "turns.h"

#define KNOWN_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)
/* Every device takes a message of this size. */
#define MAX_HELD_BYTES (1ULL << 30)

_Atomic u64 holding_count;

static enum way way_of(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_RDMA_READ ? PULLED : PUSHED;
}

u64 size_of(const struct ibv_send_wr *wr)
{
	u64 size = 0;

	for (int i = 0; wr->sg_list && i < wr->num_sge; i++)
		size += wr->sg_list[i].length;
	return size;
}

static u64 counted(u64 size)
{
	return size < COUNTED_BYTES ? 0 : size;
}

void queue_tally(struct queue *q, const struct ibv_send_wr *wr, u64 size)
{
	q->posted.requests++;
	q->posted.bytes[way_of(wr)] += counted(size);
	if (q->signals_all || wr->send_flags & IBV_SEND_SIGNALED) {
		q->posted.signalled++;
		q->marks[q->posted.signalled % (q->cap.max_send_wr + 1)] = q->posted;
	}
}

/* NULL if a later one has taken its place. */
static const struct tally *mark_of(const struct queue *q, u64 signalled)
{
	const struct tally *mark = &q->marks[signalled % (q->cap.max_send_wr + 1)];

	return mark->signalled == signalled && signalled <= q->posted.signalled ? mark : NULL;
}

/* A completion stands for its request and for all before it. */
static void settle(struct queue *q)
{
	u64 reaped = q->reaped;
	const struct tally *mark = reaped == q->settled || !q->marks ? NULL : mark_of(q, reaped);

	atomic_store_explicit(&q->settled, reaped, memory_order_relaxed);
	if (q->failed)
		q->done = q->posted;
	else if (mark)
		q->done = *mark;
}

/* The end of an unsignalled request is never seen, so it counts only once a signalled one follows.
 */
static void publish(struct queue *q)
{
	const struct tally *awaited = q->held ? &q->posted : mark_of(q, q->posted.signalled);

	if (q->held_bytes != q->counted_held)
		page->held += q->held_bytes - q->counted_held;
	q->counted_held = q->held_bytes;
	for (int way = 0; way < WAYS; way++) {
		struct lane *lane = &q->lanes[way];
		u64 posted = q->posted.bytes[way], done = q->done.bytes[way];
		bool busy = awaited && awaited->bytes[way] >= done + BULK_BYTES;

		if (busy && !q->is_busy[way])
			lane_set_busy(lane, true);
		lane_count(lane, posted - q->counted_posted[way], done - q->counted_done[way]);
		if (!busy && q->is_busy[way])
			lane_set_busy(lane, false);
		q->counted_posted[way] = posted;
		q->counted_done[way] = done;
		q->is_busy[way] = busy;
	}
	turns_update();
}

void queue_lock(struct queue *q)
{
	pthread_mutex_lock(&q->lock);
}

void queue_unlock(struct queue *q)
{
	do {
		settle(q);
		if (q->lanes)
			publish(q);
		pthread_mutex_unlock(&q->lock);
	} while (q->reaped != q->settled && !pthread_mutex_trylock(&q->lock));
}

void queue_reap(struct queue *q, enum ibv_wc_status status)
{
	if (status != IBV_WC_SUCCESS)
		q->failed = true;
	q->reaped++;
	if (!pthread_mutex_trylock(&q->lock))
		queue_unlock(q);
}

static struct request *slot(const struct queue *q, uint32_t i)
{
	return (void *)(q->ring + (q->first + i) % q->cap.max_send_wr * q->stride);
}

struct request *queue_staged(const struct queue *q, uint32_t i)
{
	return slot(q, q->held + i);
}

static bool may_defer(const struct queue *q)
{
	return q->allows_threads && q->is_ready && q->lanes && !q->failed;
}

bool queue_may_hold(const struct queue *q)
{
	return q->held ||
	       (may_defer(q) && (q->lanes[PUSHED].is_steered || q->lanes[PULLED].is_steered));
}

static bool is_sure(const struct queue *q, uint32_t staged, const struct ibv_send_wr *wr)
{
	u64 room = q->cap.max_send_wr, most = MAX_HELD_BYTES;

	if (!may_defer(q) || q->held + staged >= room ||
	    q->posted.requests - q->done.requests + staged >= room)
		return false;
	if ((unsigned)wr->opcode > IBV_WR_RDMA_READ || wr->send_flags & ~KNOWN_FLAGS ||
	    (unsigned)wr->num_sge > q->cap.max_send_sge || (wr->num_sge && !wr->sg_list))
		return false;
	if (wr->send_flags & IBV_SEND_INLINE) {
		if (way_of(wr) == PULLED)
			return false;
		most = q->cap.max_inline_data;
	}
	return size_of(wr) <= most;
}

/* Copies a request to behind those deferred and those staged. NULL if it may not be deferred. */
struct request *queue_copy(struct queue *q, uint32_t staged, const struct ibv_send_wr *wr)
{
	if (!is_sure(q, staged, wr))
		return NULL;
	struct request *copy = queue_staged(q, staged);
	char *data = (char *)&copy->sges[1];

	/* Programs that declare the struct themselves, as NCCL does, leave its later fields out. */
	memset(&copy->wr, 0, sizeof(copy->wr));
	memcpy(&copy->wr, wr, offsetof(struct ibv_send_wr, qp_type));
	copy->wr.next = NULL;
	copy->wr.sg_list = copy->sges;
	copy->size = size_of(wr);
	if (wr->num_sge && wr->send_flags & IBV_SEND_INLINE) {
		copy->sges[0] = (struct ibv_sge){(uintptr_t)data, copy->size, wr->sg_list[0].lkey};
		copy->wr.num_sge = 1;
		for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge;
		     sge++) {
			memcpy(data, (void *)(uintptr_t)sge->addr, sge->length);
			data += sge->length;
		}
	} else if (wr->num_sge) {
		memcpy(copy->sges, wr->sg_list, wr->num_sge * sizeof(*copy->sges));
	}
	return copy;
}

/* Defers the first staged request. */
void queue_hold(struct queue *q)
{
	const struct request *request = queue_staged(q, 0);

	queue_tally(q, &request->wr, request->size);
	q->held_bytes += counted(request->size);
	if (q->held++ == 0)
		holding_count++;
}

static bool is_admitted(struct queue *q, const struct request *request)
{
	return q->failed || request->size < BULK_BYTES ||
	       !q->lanes[way_of(&request->wr)].is_steered ||
	       turns_admit(request->size, q->counted_held);
}

static void drop_first(struct queue *q)
{
	q->held_bytes -= counted(slot(q, 0)->size);
	q->first = (q->first + 1) % q->cap.max_send_wr;
	if (--q->held == 0)
		holding_count--;
}

/* A request that the device refuses all the same is kept, and the error is the next post's. */
static int release_first(struct queue *q)
{
	struct ibv_send_wr *bad;
	int error = q->post_send(q->qp, &slot(q, 0)->wr, &bad);

	if (!error)
		drop_first(q);
	return error;
}

int queue_drain(struct queue *q, bool all)
{
	int error = 0;

	while (q->held && !error && (all || is_admitted(q, slot(q, 0))))
		error = release_first(q);
	return error;
}

int queue_post(struct queue *q, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct ibv_send_wr *ignored;
	struct request *copy;
	int error = 0;

	queue_lock(q);
	for (; wr && queue_may_hold(q) && (copy = queue_copy(q, 0, wr)); wr = wr->next) {
		if (q->held || !is_admitted(q, copy))
			queue_hold(q);
		else if ((error = q->post_send(q->qp, &copy->wr, &ignored)))
			break;
		else
			queue_tally(q, wr, copy->size);
	}
	if (wr && (error || (error = queue_drain(q, true)))) {
		*bad = wr;
	} else if (wr) {
		error = q->post_send(q->qp, wr, bad);
		for (; wr && !(error && (!bad || wr == *bad)); wr = wr->next)
			queue_tally(q, wr, size_of(wr));
	}
	queue_unlock(q);
	return error;
}

/* Until it is resumed, the device has all that was posted. */
void queue_pause(struct queue *q)
{
	queue_lock(q);
	queue_drain(q, true);
	q->is_ready = false;
	queue_unlock(q);
}

/* Forgets all requests, and the peer. What was outstanding counts as completed. */
void queue_reset(struct queue *q)
{
	while (q->held)
		drop_first(q);
	q->done = q->posted;
	if (q->lanes) {
		publish(q);
		lanes_leave(q->lanes);
	}
	q->lanes = NULL;
	q->reaped = q->settled = q->posted.signalled;
	q->failed = q->is_ready = false;
}

/* After a change of the queue pair's state. `new_lanes` are set if it has connected. */
void queue_resume(struct queue *q, struct lane *new_lanes)
{
	queue_lock(q);
	if (q->qp->state == IBV_QPS_RESET)
		queue_reset(q);
	if (new_lanes && q->lanes)
		lanes_leave(new_lanes);
	else if (new_lanes)
		q->lanes = new_lanes;
	q->failed |= q->qp->state == IBV_QPS_ERR;
	q->is_ready = q->qp->state == IBV_QPS_RTS;
	queue_unlock(q);
}

/* Lets one deferred request go, if it is admitted. Returns whether one went. */
bool queue_release_one(struct queue *q)
{
	bool released;

	if (!q->held || pthread_mutex_trylock(&q->lock))
		return false;
	released = q->held && is_admitted(q, slot(q, 0)) && !release_first(q);
	queue_unlock(q);
	return released;
}
