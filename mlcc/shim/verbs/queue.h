/* SPDX-License-Identifier: MIT */
#ifndef MLCC_QUEUE_H
#define MLCC_QUEUE_H

#include <infiniband/verbs.h>
#include <pthread.h>

#include "lanes.h"

/* Of a queue pair's requests, from its first to some later one. */
struct tally {
	u64 requests, signalled, bytes[WAYS];
};

/* A copy that owes nothing to the caller's memory. */
struct request {
	struct ibv_send_wr wr;
	u64 size;
	struct ibv_sge sges[]; /* inline data follows the first */
};

/* The requests between ibv_wr_start() and ibv_wr_complete(). */
struct batch {
	enum {
		STAGING, /* behind the deferred requests */
		PASSING,
		REFUSED
	} state;
	uint32_t staged;
	struct tally before;
	/* The request that is being built. */
	bool is_open;
	struct ibv_send_wr wr;
	u64 size;
};

/* A reliable connected queue pair. An entry is reused but never freed, so lookups take no lock. */
struct queue {
	struct queue *next, *next_in_bucket;
	struct ibv_context *_Atomic context; /* NULL while the entry is free */
	_Atomic uint32_t number, held;
	_Atomic u64 reaped; /* completions of sends that the program has polled */
	_Atomic bool failed;
	pthread_mutex_t lock; /* for all below */

	struct ibv_qp *qp;
	int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
	struct ibv_qp_cap cap;
	bool signals_all;
	bool allows_threads, is_ready; /* only with both is anything deferred */
	struct lane *lanes; /* NULL until it connects */

	struct tally posted, done;
	_Atomic u64 settled; /* of `reaped` */
	struct tally *marks; /* `posted` at each signalled request, in a ring */
	u64 counted_posted[WAYS], counted_done[WAYS], counted_held;
	bool is_busy[WAYS];

	char *ring;
	size_t stride;
	uint32_t first;
	u64 held_bytes;

	struct ibv_qp_ex extended; /* the device's own calls */
	struct batch batch;
};

/* Queue pairs that have deferred something. */
extern _Atomic u64 holding_count;

int queue_post(struct queue *q, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
void queue_reap(struct queue *q, enum ibv_wc_status status);
void queue_pause(struct queue *q);
void queue_resume(struct queue *q, struct lane *new_lanes);
bool queue_release_one(struct queue *q);
u64 size_of(const struct ibv_send_wr *wr);

void queue_lock(struct queue *q);
/* The rest need that lock. */
void queue_unlock(struct queue *q);
bool queue_may_hold(const struct queue *q);
struct request *queue_copy(struct queue *q, uint32_t staged, const struct ibv_send_wr *wr);
struct request *queue_staged(const struct queue *q, uint32_t i);
void queue_tally(struct queue *q, const struct ibv_send_wr *wr, u64 size);
void queue_hold(struct queue *q);
int queue_drain(struct queue *q, bool all);
void queue_reset(struct queue *q);

#endif
