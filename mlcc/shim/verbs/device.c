// SPDX-License-Identifier: MIT
/*
 * Posting and polling are inline calls through tables in a device's context. This puts its own
 * functions into those tables. Whatever it has no entry for passes straight through.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"
#include "device.h"
#include "extended.h"
#include "registry.h"

/* A program that polls serves the deferred sends this often, in case it starves the thread. */
#define RELEASE_NS 50000
/* A queue pair's number has 24 bits. */
#define NO_NUMBER UINT32_MAX

/* As with queue pairs, entries are reused and never freed. */
static struct device {
	struct device *next;
	struct ibv_context *_Atomic context;
	struct library library;
	struct ibv_context_ops ops;
	typeof(((struct verbs_context *)0)->create_qp_ex) create_qp_ex;
	typeof(((struct verbs_context *)0)->create_cq_ex) create_cq_ex;
	typeof(((struct verbs_context *)0)->alloc_td) alloc_td;
	bool allows_threads;
} *_Atomic devices;

/* An extended completion queue has calls of its own. A new one at the same address replaces it. */
static struct poller {
	struct poller *next;
	const struct ibv_cq_ex *cq;
	typeof(((struct ibv_cq_ex *)0)->start_poll) start_poll;
	typeof(((struct ibv_cq_ex *)0)->next_poll) next_poll;
} *_Atomic pollers;

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

static struct device *device_of(const struct ibv_context *context)
{
	struct device *device = devices;

	while (device && device->context != context)
		device = device->next;
	return device;
}

static struct poller *poller_of(const struct ibv_cq_ex *cq)
{
	struct poller *poller = pollers;

	while (poller && poller->cq != cq)
		poller = poller->next;
	return poller;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct queue *q = queue_find(qp->context, qp->qp_num);

	return q ? queue_post(q, wr, bad) : device_of(qp->context)->ops.post_send(qp, wr, bad);
}

/* It is a request on the send queue, which the provider posts by itself. */
static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct queue *q = queue_find(qp->context, qp->qp_num);
	const struct device *device = device_of(qp->context);
	int error;

	if (!q)
		return device->ops.bind_mw(qp, mw, bind);
	queue_lock(q);
	if (!(error = queue_drain(q, true)) && !(error = device->ops.bind_mw(qp, mw, bind)))
		queue_tally(q, &(struct ibv_send_wr){.send_flags = bind->send_flags}, 0);
	queue_unlock(q);
	return error;
}

static void reap(const struct ibv_context *context, uint32_t number, enum ibv_wc_status status)
{
	struct queue *q = queue_find(context, number);

	if (q)
		queue_reap(q, status);
}

/* A completion with an error has no opcode. */
static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
	static _Atomic u64 released_ns;
	int count = device_of(cq->context)->ops.poll_cq(cq, most, wc);

	for (int i = 0; i < count; i++)
		if (wc[i].status || !(wc[i].opcode & IBV_WC_RECV))
			reap(cq->context, wc[i].qp_num, wc[i].status);
	if (holding_count && now_ns() - released_ns > RELEASE_NS) {
		released_ns = now_ns();
		queues_release();
	}
	return count;
}

static int polled(struct ibv_cq_ex *cq, int error)
{
	if (!error && (cq->status || !(ibv_wc_read_opcode(cq) & IBV_WC_RECV)))
		reap(cq->context, ibv_wc_read_qp_num(cq), cq->status);
	return error;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return polled(cq, poller_of(cq)->start_poll(cq, attr));
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return polled(cq, poller_of(cq)->next_poll(cq));
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	u64 own_flags = attr->wc_flags;
	struct ibv_cq_ex *cq;
	struct poller *poller;

	attr->wc_flags |= IBV_WC_EX_WITH_QP_NUM;
	cq = device_of(context)->create_cq_ex(context, attr);
	attr->wc_flags = own_flags;
	if (!cq)
		return device_of(context)->create_cq_ex(context, attr);
	pthread_mutex_lock(&changing);
	if (!(poller = poller_of(cq)) && (poller = malloc(sizeof(*poller)))) {
		*poller = (struct poller){.next = pollers, .cq = cq};
		pollers = poller;
	}
	if (poller) {
		poller->start_poll = cq->start_poll;
		poller->next_poll = cq->next_poll;
		cq->start_poll = start_poll;
		cq->next_poll = next_poll;
	}
	pthread_mutex_unlock(&changing);
	return cq;
}

/* A thread domain's queue pairs share a doorbell with no lock, so only the program may post. */
static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	device_of(context)->allows_threads = false;
	return device_of(context)->alloc_td(context, attr);
}

static struct queue *add_qp(struct ibv_qp *qp, const struct ibv_qp_cap *cap, bool signals_all)
{
	const struct device *device = device_of(qp->context);
	struct queue *q = NULL;
	int before = errno;

	if (device && qp->qp_type == IBV_QPT_RC && cap->max_send_wr) {
		agent_attach();
		q = page ? queue_add(qp, cap) : NULL;
	}
	if (q) {
		q->post_send = device->ops.post_send;
		q->signals_all = signals_all;
		q->allows_threads = device->allows_threads;
	}
	errno = before;
	return q;
}

void device_add_qp(struct ibv_qp *qp, const struct ibv_qp_cap *cap, bool signals_all)
{
	add_qp(qp, cap, signals_all);
}

void device_add_qp_ex(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	const struct device *device = device_of(qp->context);
	bool is_extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	struct ibv_qp_ex *ex = NULL;
	struct queue *q;

	if (device && is_extended && device->library.qp_to_qp_ex &&
	    extended_knows(attr->send_ops_flags))
		ex = device->library.qp_to_qp_ex(qp);
	if (is_extended == !!ex && (q = add_qp(qp, &attr->cap, attr->sq_sig_all)) && ex)
		extended_wrap(q, ex);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = device_of(context)->create_qp_ex(context, attr);

	if (qp)
		device_add_qp_ex(qp, attr);
	return qp;
}

/* InfiniBand's addresses and those of RoCE v1 are link-local, and name no host. */
static bool is_routable(const struct ibv_ah_attr *to)
{
	return to->is_global && !(to->grh.dgid.raw[0] == 0xfe && to->grh.dgid.raw[1] == 0x80);
}

static struct lane *lanes_for(struct ibv_context *context, const struct ibv_qp_attr *attr, int mask)
{
	const struct ibv_ah_attr *to = &attr->ah_attr;
	struct lane like = {.mtu = mask & IBV_QP_PATH_MTU ? 128 << attr->path_mtu : 1024};
	union ibv_gid local;

	if (device_of(context)->library.query_gid(context, to->port_num, to->grh.sgid_index,
						  &local))
		return NULL;
	memcpy(like.local, local.raw, sizeof(like.local));
	memcpy(like.remote, to->grh.dgid.raw, sizeof(like.remote));
	snprintf(like.port, sizeof(like.port), "%.27s/%u", context->device->name, to->port_num);
	return lanes_join(&like);
}

/* A flow label that the program has set stays. */
static void choose_route(const struct queue *q, const struct lane *lanes,
			 struct ibv_global_route *route)
{
	route->traffic_class = traffic_class_for(route->traffic_class);
	if (!route->flow_label) {
		agent_await_labels(lanes);
		route->flow_label = lane_next_label(lanes, q->cap.max_recv_wr);
	}
}

/* If the device refuses our route, it gets the program's own. */
int device_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		     typeof(ibv_modify_qp) *modify)
{
	struct queue *q = queue_find(qp->context, qp->qp_num);
	struct ibv_global_route *route = &attr->ah_attr.grh, own;
	struct lane *lanes = NULL;
	int error = EINVAL, after;

	if (!q)
		return modify(qp, attr, mask);
	queue_pause(q);
	if (page && mask & IBV_QP_AV && is_routable(&attr->ah_attr) &&
	    (lanes = lanes_for(qp->context, attr, mask))) {
		own = *route;
		choose_route(q, lanes, route);
		if (route->traffic_class != own.traffic_class ||
		    route->flow_label != own.flow_label)
			error = modify(qp, attr, mask);
		lanes->unlabelled += error || route->flow_label == own.flow_label;
		*route = own;
	}
	if (error)
		error = modify(qp, attr, mask);
	after = errno;
	if (error && lanes)
		lanes_leave(lanes);
	queue_resume(q, error ? NULL : lanes);
	errno = after;
	return error;
}

/* The entry gives up its number first, since the device may give that to another thread at once. */
int device_destroy_qp(struct ibv_qp *qp, typeof(ibv_destroy_qp) *destroy)
{
	struct queue *q = queue_find(qp->context, qp->qp_num);
	uint32_t number = q ? q->number : 0;
	int error;

	if (!q)
		return destroy(qp);
	queue_pause(q);
	q->number = NO_NUMBER;
	if ((error = destroy(qp))) {
		q->number = number;
		queue_resume(q, NULL);
	} else {
		queue_remove(q);
	}
	return error;
}

/* A context of a library from before 2017 has no extended table, and is left alone. */
void device_wrap(struct ibv_context *context, const struct library *library)
{
	struct verbs_context *table = verbs_get_ctx_op(context, alloc_td);
	struct device *device;

	pthread_mutex_lock(&changing);
	if (table && !(device = device_of(NULL)) && (device = calloc(1, sizeof(*device)))) {
		device->next = devices;
		devices = device;
	}
	if (table && device) {
		device->library = *library;
		device->ops = context->ops;
		device->create_qp_ex = table->create_qp_ex;
		device->create_cq_ex = table->create_cq_ex;
		device->alloc_td = table->alloc_td;
		device->allows_threads = strcmp(getenv("MLX5_SINGLE_THREADED") ?: "", "1");
		device->context = context;
#define WRAP(owner, call) ((owner)->call = (owner)->call ? call : NULL)
		WRAP(&context->ops, post_send);
		WRAP(&context->ops, poll_cq);
		WRAP(&context->ops, bind_mw);
		WRAP(table, create_qp_ex);
		WRAP(table, create_cq_ex);
		WRAP(table, alloc_td);
	}
	pthread_mutex_unlock(&changing);
}

void device_unwrap(struct ibv_context *context)
{
	struct device *device = context ? device_of(context) : NULL;

	if (device) {
		queues_remove(context);
		device->context = NULL;
	}
}
