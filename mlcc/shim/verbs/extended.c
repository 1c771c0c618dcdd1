// SPDX-License-Identifier: MIT
/*
 * The ibv_wr_*() calls, by which a batch of requests is built in place and posted as a whole.
 *
 *	         nothing to hold back, or a request that may not be deferred
 *	STAGING ---------------------------------------------------------------> PASSING
 *
 * A batch that is still staging when it completes is deferred. One that passes is the device's,
 * which first gets all that was deferred or staged. The queue pair is locked throughout.
 */
#include <errno.h>

#include "extended.h"
#include "registry.h"

#define KNOWN_OPS                                                                                  \
	(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_SEND |    \
	 IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |                                 \
	 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |                 \
	 IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV)
/* Inline data in more pieces than this is not deferred. */
#define MAX_PIECES 32

bool extended_knows(u64 send_ops_flags)
{
	return !(send_ops_flags & ~(u64)KNOWN_OPS);
}

static struct queue *queue_of(struct ibv_qp_ex *ex)
{
	return queue_find(ex->qp_base.context, ex->qp_base.qp_num);
}

static void pass_opcode(struct queue *q, struct ibv_qp_ex *ex, const struct ibv_send_wr *wr)
{
	const struct ibv_qp_ex *device = &q->extended;
	u64 id = ex->wr_id;
	unsigned int flags = ex->wr_flags;

	ex->wr_id = wr->wr_id;
	ex->wr_flags = wr->send_flags;
	switch (wr->opcode) {
	case IBV_WR_RDMA_WRITE:
		device->wr_rdma_write(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		device->wr_rdma_write_imm(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr,
					  wr->imm_data);
		break;
	case IBV_WR_RDMA_READ:
		device->wr_rdma_read(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
		break;
	case IBV_WR_SEND:
		device->wr_send(ex);
		break;
	case IBV_WR_SEND_WITH_IMM:
		device->wr_send_imm(ex, wr->imm_data);
		break;
	case IBV_WR_SEND_WITH_INV:
		device->wr_send_inv(ex, wr->invalidate_rkey);
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		device->wr_atomic_cmp_swp(ex, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					  wr->wr.atomic.compare_add, wr->wr.atomic.swap);
		break;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		device->wr_atomic_fetch_add(ex, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
					    wr->wr.atomic.compare_add);
		break;
	default:
		device->wr_local_inv(ex, wr->invalidate_rkey);
	}
	ex->wr_id = id;
	ex->wr_flags = flags;
}

/* Hands the batch to the device, up to the opcode of the request that is being built. */
static void pass(struct queue *q, struct ibv_qp_ex *ex)
{
	struct batch *batch = &q->batch;

	if (batch->state != STAGING)
		return;
	if (queue_drain(q, true)) {
		batch->state = REFUSED;
		return;
	}
	batch->state = PASSING;
	q->extended.wr_start(ex);
	for (uint32_t i = 0; i < batch->staged; i++) {
		const struct request *request = queue_staged(q, i);

		pass_opcode(q, ex, &request->wr);
		if (request->wr.send_flags & IBV_SEND_INLINE)
			q->extended.wr_set_inline_data(ex, (void *)&request->sges[1],
						       request->size);
		else
			q->extended.wr_set_sge_list(ex, request->wr.num_sge, request->sges);
		queue_tally(q, &request->wr, request->size);
	}
	if (batch->is_open)
		pass_opcode(q, ex, &batch->wr);
}

/* A request that is still open has no data, or has passed. */
static void close_request(struct queue *q, struct ibv_qp_ex *ex)
{
	if (q->batch.is_open) {
		pass(q, ex);
		queue_tally(q, &q->batch.wr, q->batch.size);
	}
	q->batch.is_open = false;
}

/* The caller sets the fields that its opcode has, and then calls `begin`. */
static struct queue *next(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode)
{
	struct queue *q = queue_of(ex);

	close_request(q, ex);
	q->batch.wr.opcode = opcode;
	q->batch.wr.wr_id = ex->wr_id;
	q->batch.wr.send_flags = ex->wr_flags;
	q->batch.size = 0;
	return q;
}

static void begin(struct queue *q, struct ibv_qp_ex *ex)
{
	q->batch.is_open = true;
	if (q->batch.state == PASSING)
		pass_opcode(q, ex, &q->batch.wr);
}

static void transfer(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
		     uint64_t address, __be32 immediate)
{
	struct queue *q = next(ex, opcode);

	q->batch.wr.wr.rdma.rkey = rkey;
	q->batch.wr.wr.rdma.remote_addr = address;
	q->batch.wr.imm_data = immediate; /* or the key to invalidate, which shares its place */
	begin(q, ex);
}

static void atomic(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t address,
		   uint64_t operand, uint64_t swap)
{
	struct queue *q = next(ex, opcode);

	q->batch.wr.wr.atomic = (typeof(q->batch.wr.wr.atomic)){address, operand, swap, rkey};
	begin(q, ex);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	transfer(ex, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      __be32 immediate)
{
	transfer(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, immediate);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	transfer(ex, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	transfer(ex, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	transfer(ex, IBV_WR_SEND_WITH_IMM, 0, 0, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	transfer(ex, IBV_WR_SEND_WITH_INV, 0, 0, rkey);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	transfer(ex, IBV_WR_LOCAL_INV, 0, 0, rkey);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	atomic(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, compare, swap);
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	atomic(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, add, 0);
}

/* Completes the open request with its data. Returns whether the device is to get the same call. */
static bool must_pass(struct queue *q, struct ibv_qp_ex *ex, const struct ibv_sge *sges,
		      size_t count, bool is_inline)
{
	struct batch *batch = &q->batch;

	batch->wr.sg_list = (struct ibv_sge *)sges;
	batch->wr.num_sge = count;
	batch->size = size_of(&batch->wr);
	/* Providers disagree on what a flag means that contradicts the call. */
	if (batch->state == STAGING && batch->is_open &&
	    is_inline == !!(batch->wr.send_flags & IBV_SEND_INLINE) &&
	    queue_copy(q, batch->staged, &batch->wr)) {
		batch->staged++;
		batch->is_open = false;
		return false;
	}
	pass(q, ex);
	return batch->state == PASSING;
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct queue *q = queue_of(ex);

	if (must_pass(q, ex, &(struct ibv_sge){address, length, lkey}, 1, false))
		q->extended.wr_set_sge(ex, lkey, address, length);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct queue *q = queue_of(ex);

	if (must_pass(q, ex, sges, count, false))
		q->extended.wr_set_sge_list(ex, count, sges);
}

static struct ibv_sge piece(void *data, size_t length)
{
	return (struct ibv_sge){(uintptr_t)data, length < UINT32_MAX ? length : UINT32_MAX, 0};
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
	struct queue *q = queue_of(ex);
	struct ibv_sge sge = piece(data, length);

	if (must_pass(q, ex, &sge, 1, true))
		q->extended.wr_set_inline_data(ex, data, length);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *pieces)
{
	struct queue *q = queue_of(ex);
	struct ibv_sge sges[MAX_PIECES];

	for (size_t i = 0; i < count && i < MAX_PIECES; i++)
		sges[i] = piece(pieces[i].addr, pieces[i].length);
	if (count > MAX_PIECES)
		pass(q, ex);
	if (must_pass(q, ex, sges, count > MAX_PIECES ? MAX_PIECES : count, true))
		q->extended.wr_set_inline_data_list(ex, count, pieces);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct queue *q = queue_of(ex);

	queue_lock(q);
	q->batch.state = STAGING;
	q->batch.staged = q->batch.is_open = 0;
	q->batch.before = q->posted;
	if (!queue_may_hold(q))
		pass(q, ex);
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	struct queue *q = queue_of(ex);
	int error = 0;

	close_request(q, ex);
	if (q->batch.state == STAGING) {
		for (uint32_t i = 0; i < q->batch.staged; i++)
			queue_hold(q);
		queue_drain(q, false);
	} else if ((error = q->batch.state == PASSING ? q->extended.wr_complete(ex) : ENOMEM)) {
		q->posted = q->batch.before;
	}
	queue_unlock(q);
	return error;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct queue *q = queue_of(ex);

	if (q->batch.state == PASSING)
		q->extended.wr_abort(ex);
	q->posted = q->batch.before;
	queue_unlock(q);
}

void extended_wrap(struct queue *q, struct ibv_qp_ex *ex)
{
	q->extended = *ex;
#define WRAP(call) (ex->call = ex->call ? call : NULL)
	WRAP(wr_start);
	WRAP(wr_complete);
	WRAP(wr_abort);
	WRAP(wr_rdma_write);
	WRAP(wr_rdma_write_imm);
	WRAP(wr_rdma_read);
	WRAP(wr_send);
	WRAP(wr_send_imm);
	WRAP(wr_send_inv);
	WRAP(wr_local_inv);
	WRAP(wr_atomic_cmp_swp);
	WRAP(wr_atomic_fetch_add);
	WRAP(wr_set_sge);
	WRAP(wr_set_sge_list);
	WRAP(wr_set_inline_data);
	WRAP(wr_set_inline_data_list);
}
