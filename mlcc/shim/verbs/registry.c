// SPDX-License-Identifier: MIT
/* Finds a queue pair's entry by its number, which is all that a completion has. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "registry.h"

/* Devices give numbers out in sequence, so they spread evenly. */
#define BUCKETS 4096

static struct queue *_Atomic buckets[BUCKETS], *_Atomic queues;
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

struct queue *queue_find(const struct ibv_context *context, uint32_t number)
{
	struct queue *q = buckets[number % BUCKETS];

	while (q && !(q->context == context && q->number == number))
		q = q->next_in_bucket;
	return q;
}

static struct queue *free_entry(uint32_t number)
{
	struct queue *q = buckets[number % BUCKETS];

	while (q && q->context)
		q = q->next_in_bucket;
	if (!q && (q = calloc(1, sizeof(*q)))) {
		pthread_mutex_init(&q->lock, NULL);
		q->next_in_bucket = buckets[number % BUCKETS];
		q->next = queues;
		queues = buckets[number % BUCKETS] = q;
	}
	return q;
}

/* NULL if there is no memory. The caller fills in the rest before the program has the queue pair.
 */
struct queue *queue_add(struct ibv_qp *qp, const struct ibv_qp_cap *cap)
{
	size_t sges = 1 + cap->max_send_sge + cap->max_inline_data / sizeof(struct ibv_sge) + 1;
	size_t stride = sizeof(struct request) + sges * sizeof(struct ibv_sge);
	struct tally *marks = calloc(cap->max_send_wr + 1, sizeof(*marks));
	char *ring = calloc(cap->max_send_wr, stride);
	struct queue *q;

	pthread_mutex_lock(&changing);
	if ((q = marks && ring ? free_entry(qp->qp_num) : NULL)) {
		queue_lock(q);
		memset(&q->qp, 0, sizeof(*q) - offsetof(struct queue, qp));
		q->reaped = 0;
		q->failed = false;
		q->qp = qp;
		q->cap = *cap;
		q->marks = marks;
		q->ring = ring;
		q->stride = stride;
		q->number = qp->qp_num;
		q->context = qp->context;
		queue_unlock(q);
	} else {
		free(marks);
		free(ring);
	}
	pthread_mutex_unlock(&changing);
	return q;
}

void queue_remove(struct queue *q)
{
	queue_lock(q);
	queue_reset(q);
	free(q->marks);
	free(q->ring);
	q->marks = NULL;
	q->context = NULL;
	queue_unlock(q);
}

void queues_remove(const struct ibv_context *context)
{
	for (struct queue *q = queues; q; q = q->next) {
		if (q->context == context) {
			queue_pause(q);
			queue_remove(q);
		}
	}
}

/* Queue pairs that share a lane get one message each in turn. */
void queues_release(void)
{
	for (bool again = true; again && holding_count;) {
		again = false;
		for (struct queue *q = queues; q; q = q->next)
			again |= queue_release_one(q);
	}
}

/* The parent's deferred sends are the parent's to post. In the child, its queue pairs only pass. */
void queues_after_fork(void)
{
	for (struct queue *q = queues; q; q = q->next) {
		pthread_mutex_init(&q->lock, NULL);
		q->lanes = NULL;
		q->held = q->allows_threads = 0;
	}
	holding_count = 0;
	pthread_mutex_init(&changing, NULL);
}
