// SPDX-License-Identifier: MIT
/*
 * ordering SEEDS: makes the same random calls on two sets of model.c's queue pairs, one behind the
 * shim, while a rival's claims and the lease come and go. The program must not be able to tell them
 * apart. It stands in for agent.c and page.c, and so owns the clock.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"
#include "ccp/ranks.h"
#include "device.h"
#include "model.h"
#include "registry.h"
#include "turns.h"

#define PAIRS 3
#define STEPS 600
#define LONGEST 5
#define MODEL(pointer) ((struct model_qp *)(pointer))

struct page *page;
static struct ccp_posted_claim *board;
static struct ccp_ranks *ranks;
static u64 clock_ns = 1000 * MS, held_steps, refusals;

static struct pair {
	struct ibv_qp *bare, *shimmed;
} pairs[PAIRS];

/* All that a caller owns of its requests. */
struct list {
	int count;
	struct ibv_send_wr wrs[LONGEST];
	struct ibv_sge sges[LONGEST][4];
	uint8_t data[128];
};

u64 now_ns(void)
{
	return clock_ns;
}

void agent_attach(void)
{
}

void agent_await_labels(const struct lane *lanes)
{
}

static void *share(int *fd, size_t size)
{
	assert(!ftruncate(*fd = memfd_create("shared", 0), size));
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
}

/* The job has one rival, which is better while it claims. */
static void plan(u64 rate, bool has_claim)
{
	ranks->job.plan =
		(struct ccp_plan){rate, 5 * MS, CCP_WEIGHT_ONE, .own_claim = 1, .rival_count = 1};
	ranks->job.plan.rivals[0] = (struct ccp_rival){2, CCP_WHOLE, CCP_WHOLE, 1, CCP_WHOLE};
	board[2] = (struct ccp_posted_claim){{-(1LL << 50), has_claim * 200 * MS, 0, CCP_WHOLE},
					     clock_ns};
	page->lease_end_ns = clock_ns + 500 * MS;
}

static u64 below(u64 limit)
{
	return random() % limit;
}

static void make_list(struct list *list, unsigned seed, bool is_batch)
{
	static const uint32_t sizes[] = {0, 8, 3000, BULK_BYTES, 100000, 1000000};

	srandom(seed);
	list->count = 1 + below(below(3) ? 2 : LONGEST);
	for (size_t i = 0; i < sizeof(list->data); i++)
		list->data[i] = random();
	for (int i = 0; i < list->count; i++) {
		struct ibv_send_wr *wr = &list->wrs[i];

		*wr = (struct ibv_send_wr){random(), i + 1 < list->count ? wr + 1 : NULL,
					   list->sges[i]};
		wr->num_sge = below(40) ? below(4) : 4;
		wr->opcode = below(IBV_WR_RDMA_READ + 1);
		if (!below(30))
			wr->opcode =
				is_batch || below(2) ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_TSO;
		wr->send_flags = (below(3) ? IBV_SEND_SIGNALED : 0) |
				 (below(5) ? 0 : IBV_SEND_INLINE) | (below(9) ? 0 : IBV_SEND_FENCE);
		wr->imm_data = random();
		wr->wr.atomic = (typeof(wr->wr.atomic)){random(), random(), 0, random()};
		for (int k = 0; k < wr->num_sge; k++) {
			wr->sg_list[k] = (struct ibv_sge){random(), sizes[below(6)], random()};
			if (wr->send_flags & IBV_SEND_INLINE)
				wr->sg_list[k] = (struct ibv_sge){(uintptr_t)list->data + below(64),
								  below(32)};
		}
	}
}

static void build(struct ibv_qp_ex *ex, const struct ibv_send_wr *wr)
{
	const struct ibv_sge *sges = wr->sg_list;
	struct ibv_data_buf pieces[4];

	ex->wr_id = wr->wr_id;
	ex->wr_flags = wr->send_flags;
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		ibv_wr_rdma_write_imm(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->imm_data);
	else if (wr->opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(ex, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr);
	else if (wr->opcode == IBV_WR_SEND)
		ibv_wr_send(ex);
	else if (wr->opcode == IBV_WR_SEND_WITH_IMM)
		ibv_wr_send_imm(ex, wr->imm_data);
	else
		ibv_wr_atomic_fetch_add(ex, wr->wr.atomic.rkey, 0, wr->wr.atomic.compare_add);
	for (int i = 0; i < wr->num_sge; i++)
		pieces[i] = (struct ibv_data_buf){(void *)sges[i].addr, sges[i].length};
	if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge == 1)
		ibv_wr_set_inline_data(ex, pieces->addr, pieces->length);
	else if (wr->send_flags & IBV_SEND_INLINE)
		ibv_wr_set_inline_data_list(ex, wr->num_sge, pieces);
	else if (wr->num_sge == 1)
		ibv_wr_set_sge(ex, sges->lkey, sges->addr, sges->length);
	else
		ibv_wr_set_sge_list(ex, wr->num_sge, sges);
}

/* Returns the error and its place. The list is freed at once, so ASan sees any later use. */
static int post(struct ibv_qp *qp, unsigned seed, bool is_batch, bool *is_small)
{
	struct list *list = malloc(sizeof(*list));
	struct ibv_send_wr *bad = list->wrs;
	int error = 0;

	make_list(list, seed, is_batch);
	*is_small = true;
	for (int i = 0; i < list->count; i++)
		*is_small &= size_of(&list->wrs[i]) < BULK_BYTES;
	if (is_batch) {
		ibv_wr_start(&MODEL(qp)->ex);
		for (int i = 0; i < list->count; i++)
			build(&MODEL(qp)->ex, &list->wrs[i]);
		if (below(10))
			error = ibv_wr_complete(&MODEL(qp)->ex);
		else
			ibv_wr_abort(&MODEL(qp)->ex);
	} else {
		error = ibv_post_send(qp, list->wrs, &bad);
	}
	error = error * LONGEST + (bad - list->wrs);
	free(list);
	return error;
}

static u64 held(const struct pair *pair)
{
	return MODEL(pair->bare)->accepted - MODEL(pair->shimmed)->accepted;
}

static void post_both(const struct pair *pair)
{
	bool is_batch = MODEL(pair->bare)->is_extended && below(2), was_empty = !held(pair),
	     is_small;
	unsigned seed = random();
	int error = post(pair->bare, seed, is_batch, &is_small);

	assert(post(pair->shimmed, seed, is_batch, &is_small) == error);
	assert(!(was_empty && is_small && held(pair)));
	refusals += !!error;
}

static void complete_both(const struct pair *pair, u64 most)
{
	struct model_qp *bare = MODEL(pair->bare), *shimmed = MODEL(pair->shimmed);
	struct ibv_wc expected[64], found[64];
	u64 ready = shimmed->accepted - shimmed->executed;
	int wanted = most < 64 ? 1 + below(4) : 64, count;

	bare->executed = shimmed->executed += most < ready ? most : ready;
	count = ibv_poll_cq(&bare->cq, wanted, expected);
	assert(ibv_poll_cq(&shimmed->cq, wanted, found) == count);
	for (int i = 0; i < count; i++)
		assert(found[i].wr_id == expected[i].wr_id &&
		       found[i].status == expected[i].status);
}

static void move_both(const struct pair *pair, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {state, .path_mtu = IBV_MTU_1024, .ah_attr.is_global = 1};
	int mask = IBV_QP_STATE | (state == IBV_QPS_RTR ? IBV_QP_AV | IBV_QP_PATH_MTU : 0);

	attr.ah_attr.grh.dgid.raw[15] = below(2);
	assert(!ibv_modify_qp(pair->bare, &attr, mask));
	assert(!device_modify_qp(pair->shimmed, &attr, mask, ibv_modify_qp));
	assert(!held(pair));
}

static void connect_both(const struct pair *pair)
{
	move_both(pair, IBV_QPS_RESET);
	move_both(pair, IBV_QPS_RTR);
	if (!below(4))
		post_both(pair);
	move_both(pair, IBV_QPS_RTS);
}

static void check_order(const struct pair *pair)
{
	const struct model_qp *bare = MODEL(pair->bare), *shimmed = MODEL(pair->shimmed);

	assert(shimmed->accepted <= bare->accepted && bare->accepted < MODEL_LOG);
	for (u64 i = shimmed->accepted < 64 ? 0 : shimmed->accepted - 64; i < shimmed->accepted;
	     i++)
		assert(shimmed->log[i].digest == bare->log[i].digest);
	held_steps += !!held(pair);
}

static void end_lease(void)
{
	clock_ns = (page->lease_end_ns > clock_ns ? page->lease_end_ns : clock_ns) + 1;
	queues_release();
	for (int i = 0; i < PAIRS; i++)
		assert(!held(&pairs[i]));
	assert(!holding_count);
}

static void step(void)
{
	const struct pair *pair = &pairs[below(PAIRS)];
	struct lane *lane = &page->lanes[below(page->lane_count)];
	u64 choice = below(100);

	if (choice < 42) {
		post_both(pair);
	} else if (choice < 75) {
		complete_both(pair, below(12));
	} else if (choice < 88) {
		clock_ns += below(30 * MS);
		queues_release();
	} else if (choice < 96) {
		lane->is_steered = below(5);
		plan(below(9) ? 1000000 << below(8) : 0, !below(3));
	} else if (choice < 97) {
		end_lease();
	} else if (choice < 98) {
		move_both(pair, IBV_QPS_ERR);
	} else {
		connect_both(pair);
	}
	for (int i = 0; i < PAIRS; i++)
		check_order(&pairs[i]);
}

static void run(unsigned seed)
{
	struct ibv_context *bare = ibv_open_device(NULL), *shimmed = ibv_open_device(NULL);

	srandom(seed);
	device_wrap(shimmed, &(struct library){ibv_query_gid, ibv_qp_to_qp_ex});
	for (struct pair *pair = pairs; pair < pairs + PAIRS; pair++) {
		struct ibv_qp_init_attr_ex attr = {
			.cap = {1 + below(40), .max_send_sge = 3, .max_inline_data = 64},
			.qp_type = IBV_QPT_RC,
			.sq_sig_all = !below(4),
			.comp_mask = below(2) ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0,
		};

		*pair = (struct pair){ibv_create_qp_ex(bare, &attr),
				      ibv_create_qp_ex(shimmed, &attr)};
		connect_both(pair);
	}
	for (int i = 0; i < STEPS; i++)
		step();
	end_lease();
	for (struct pair *pair = pairs; pair < pairs + PAIRS; pair++)
		complete_both(pair, MODEL_LOG);
	assert(!page->busy);
	for (struct pair *pair = pairs; pair < pairs + PAIRS; pair++) {
		assert(!device_destroy_qp(pair->shimmed, ibv_destroy_qp));
		ibv_destroy_qp(pair->bare);
	}
	for (struct lane *lane = page->lanes; lane < page->lanes + page->lane_count; lane++)
		assert(lane->posted == lane->completed && !lane->queue_pairs);
	assert(!page->held);
	device_unwrap(shimmed);
	ibv_close_device(shimmed);
	ibv_close_device(bare);
}

/* The messages of 100 KB that go in ten seconds at 100 MB/s, if one always waits and none ends. */
static int admitted(bool has_claim)
{
	u64 since_ns = clock_ns += 1000000 * MS;
	int count = 0;

	ranks->job = (struct ccp_job){.decided_ns = clock_ns};
	for (page->busy = 1; clock_ns < since_ns + 10000 * MS; clock_ns += MS + below(3 * MS)) {
		plan(100000000, has_claim);
		for (; turns_admit(100000, false); count++)
			page->posted += 100000;
	}
	page->completed = page->posted;
	return count;
}

int main(int count, char **arguments)
{
	int fds[TURN_FDS] = {[BELL_FD] = eventfd(0, 0)};

	page = calloc(1, sizeof(*page));
	board = share(&fds[BOARD_FD], CCP_MAX_CLAIMS * sizeof(*board));
	ranks = share(&fds[RANKS_FD], sizeof(*ranks));
	turns_join(fds);
	page->rank = ranks->count = 1;
	for (int seed = 1; seed <= atoi(arguments[1]); seed++) {
		fprintf(stderr, "\rseed %d ", seed);
		run(seed);
	}
	printf("{\"held\": %lu, \"refusals\": %lu, ", held_steps, refusals);
	printf("\"in front\": %d, ", admitted(false));
	printf("\"behind\": %d}\n", admitted(true));
}
