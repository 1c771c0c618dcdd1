// SPDX-License-Identifier: MIT
/*
 * A libibverbs with one device, which keeps verbs' rules and sends nothing:
 *
 *	- A request is read when it is posted, inline data too, and never again.
 *	- A list is taken up to its first bad request. A batch is taken whole or not at all.
 *	- Requests complete in order, and keep their places until a completion for them is polled.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define MODEL(pointer) ((struct model_qp *)(pointer))

bool model_is_null;

static uint64_t mix(uint64_t digest, uint64_t value)
{
	return (digest ^ value) * 0x100000001b3 + (digest >> 29);
}

static uint64_t digest_of(const struct ibv_send_wr *wr)
{
	uint64_t digest = mix(mix(wr->wr_id, wr->opcode), wr->send_flags);

	if (wr->opcode == IBV_WR_SEND_WITH_IMM || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		digest = mix(digest, wr->imm_data);
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		digest = mix(mix(digest, wr->wr.atomic.rkey), wr->wr.atomic.compare_add);
	else if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM)
		digest = mix(mix(digest, wr->wr.rdma.rkey), wr->wr.rdma.remote_addr);
	for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
		if (!(wr->send_flags & IBV_SEND_INLINE))
			digest = mix(mix(mix(digest, sge->addr), sge->length), sge->lkey);
		for (uint32_t i = 0; wr->send_flags & IBV_SEND_INLINE && i < sge->length; i++)
			digest = mix(digest, ((uint8_t *)sge->addr)[i]);
	}
	return digest;
}

static int stage(struct model_qp *qp, const struct ibv_send_wr *wr)
{
	uint64_t size = 0, at = (qp->accepted + qp->staged) % MODEL_LOG;

	if (qp->ex.qp_base.state < IBV_QPS_RTS || wr->opcode > IBV_WR_ATOMIC_FETCH_AND_ADD)
		return EINVAL;
	if (qp->accepted + qp->staged - qp->freed >= qp->cap.max_send_wr)
		return ENOMEM;
	if ((unsigned)wr->num_sge > qp->cap.max_send_sge)
		return E2BIG;
	for (int i = 0; i < wr->num_sge; i++)
		size += wr->sg_list[i].length;
	if (wr->send_flags & IBV_SEND_INLINE &&
	    (size > qp->cap.max_inline_data || wr->opcode == IBV_WR_RDMA_READ))
		return EMSGSIZE;
	qp->log[at].id = wr->wr_id;
	qp->log[at].digest = model_is_null ? 0 : digest_of(wr);
	qp->log[at].is_signalled = qp->signals_all || wr->send_flags & IBV_SEND_SIGNALED;
	qp->staged++;
	return 0;
}

static void commit(struct model_qp *qp)
{
	qp->accepted += qp->staged;
	qp->staged = 0;
	qp->executed = model_is_null ? qp->accepted : qp->executed;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int error = 0;

	while (wr && !(error = stage(MODEL(qp), wr)))
		wr = wr->next;
	if (error)
		*bad = wr;
	commit(MODEL(qp));
	return error;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	struct model_qp *qp = cq->cq_context;
	bool has_failed = qp->ex.qp_base.state == IBV_QPS_ERR;
	int count = 0;

	while (count < most && qp->polled < qp->executed) {
		uint64_t at = qp->polled++ % MODEL_LOG;

		if (!has_failed && !qp->log[at].is_signalled)
			continue;
		wc[count++] = (struct ibv_wc){.wr_id = qp->log[at].id,
					      .status = has_failed ? IBV_WC_WR_FLUSH_ERR : 0,
					      .qp_num = qp->ex.qp_base.qp_num};
		qp->freed = qp->polled;
	}
	return count;
}

static void set_data(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	struct model_qp *qp = MODEL(ex);

	qp->wr.sg_list = (struct ibv_sge *)sges;
	qp->wr.num_sge = count;
	qp->error = qp->error ?: qp->is_open ? stage(qp, &qp->wr) : EPROTO;
	qp->is_open = false;
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_data(ex, 1, &(struct ibv_sge){address, length, lkey});
}

static void set_inline_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_data_buf *pieces)
{
	struct ibv_sge sges[count + 1];

	for (size_t i = 0; i < count; i++)
		sges[i] = (struct ibv_sge){(uintptr_t)pieces[i].addr, pieces[i].length, 0};
	set_data(ex, count, sges);
}

static void set_inline(struct ibv_qp_ex *ex, void *data, size_t length)
{
	set_inline_list(ex, 1, &(struct ibv_data_buf){data, length});
}

static void open_request(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
			 uint64_t address, __be32 immediate)
{
	struct ibv_send_wr *wr = &MODEL(ex)->wr;

	wr->wr_id = ex->wr_id;
	wr->send_flags = ex->wr_flags;
	wr->opcode = opcode;
	wr->imm_data = immediate;
	wr->wr.rdma.remote_addr = address;
	wr->wr.rdma.rkey = rkey;
	MODEL(ex)->is_open = true;
}

static void wr_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	open_request(ex, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void wr_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, __be32 immediate)
{
	open_request(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, immediate);
}

static void wr_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	open_request(ex, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void wr_send(struct ibv_qp_ex *ex)
{
	open_request(ex, IBV_WR_SEND, 0, 0, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	open_request(ex, IBV_WR_SEND_WITH_IMM, 0, 0, immediate);
}

static void wr_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address, uint64_t add)
{
	open_request(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, address, 0);
	MODEL(ex)->wr.wr.atomic.rkey = rkey;
	MODEL(ex)->wr.wr.atomic.compare_add = add;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	MODEL(ex)->staged = MODEL(ex)->error = 0;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	int error = MODEL(ex)->error;

	if (!error)
		commit(MODEL(ex));
	wr_abort(ex);
	return error;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	static uint32_t numbers;
	struct model_qp *qp = calloc(1, sizeof(*qp));

	qp->ex = (struct ibv_qp_ex){
		.qp_base = {context, .send_cq = &qp->cq, .qp_num = ++numbers,
			    .qp_type = attr->qp_type},
		.wr_start = wr_abort,
		.wr_complete = wr_complete,
		.wr_abort = wr_abort,
		.wr_rdma_write = wr_write,
		.wr_rdma_write_imm = wr_write_imm,
		.wr_rdma_read = wr_read,
		.wr_send = wr_send,
		.wr_send_imm = wr_send_imm,
		.wr_atomic_fetch_add = wr_add,
		.wr_set_sge = set_sge,
		.wr_set_sge_list = set_data,
		.wr_set_inline_data = set_inline,
		.wr_set_inline_data_list = set_inline_list,
	};
	qp->cq = (struct ibv_cq){context, .cq_context = qp};
	qp->cap = attr->cap;
	qp->signals_all = attr->sq_sig_all;
	qp->is_extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	return &qp->ex.qp_base;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	return NULL;
}

struct ibv_context *ibv_open_device(struct ibv_device *unused)
{
	static struct ibv_device device = {.name = "model0"};
	struct verbs_context *table = calloc(1, sizeof(*table));

	table->sz = sizeof(*table);
	table->create_qp_ex = create_qp_ex;
	table->alloc_td = alloc_td;
	table->context = (struct ibv_context){&device,
					      {.post_send = post_send, .poll_cq = poll_cq},
					      .abi_compat = __VERBS_ABI_IS_EXTENDED};
	return &table->context;
}

int ibv_close_device(struct ibv_context *context)
{
	free(verbs_get_ctx(context));
	return 0;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex all = {0};

	memcpy(&all, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	return create_qp_ex(pd->context, &all);
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				struct mlx5dv_qp_init_attr *own)
{
	return create_qp_ex(context, attr);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return MODEL(qp)->is_extended ? &MODEL(qp)->ex : NULL;
}

int ibv_modify_qp(struct ibv_qp *base, struct ibv_qp_attr *attr, int mask)
{
	struct model_qp *qp = MODEL(base);

	base->state = attr->qp_state;
	if (mask & IBV_QP_AV)
		qp->route = attr->ah_attr.grh;
	if (base->state == IBV_QPS_RESET)
		qp->executed = qp->freed = qp->polled = qp->accepted;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	free(qp);
	return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 10, 0, 0, 1}};
	return 0;
}
