// SPDX-License-Identifier: MIT
/*
 * like_nccl COMPUTE_S BYTES PORT [PEER]: one of two ranks. The one with no PEER listens.
 *
 * It uses verbs as NCCL does on RoCE. It opens the library, and posts through the context's table.
 * A receiver clears each of a few slots with a credit: an inline write of 64 bytes, of which one in
 * 256 is signalled. The sender then posts one write with immediate data, and reuses the request at
 * once. Each message has its number there and in every word, so one that is lost, repeated or late
 * ends it.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string.h>
#include <sys/param.h>

#include "rank.h"

#define SLOTS 8
#define WORDS 16384
#define CREDIT_WORDS 8
#define CREDITS 256
#define GID_INDEX 1
#define VERB(name) ((typeof(name) *)dlvsym(library, #name, "IBVERBS_1.1"))

enum {
	SENDS,
	RECEIVES
};

static struct memory {
	volatile uint64_t cleared[SLOTS][CREDIT_WORDS];
	uint64_t out[SLOTS][WORDS], in[SLOTS][WORDS];
} own;

static struct card {
	union ibv_gid gid;
	uint32_t numbers[2], key;
	struct memory *memory;
} peer;

static void *library;
static struct ibv_qp *qps[2];
static struct ibv_cq *cq;
static struct ibv_mr *region;

static int meet(int port, const char *address)
{
	struct sockaddr_in at = {AF_INET, htons(port), {address ? inet_addr(address) : 0}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (!address) {
		REQUIRE(!bind(fd, (void *)&at, sizeof(at)) && !listen(fd, 1));
		return accept(fd, NULL, NULL);
	}
	while (connect(fd, (void *)&at, sizeof(at)))
		usleep(50000);
	return fd;
}

static void connect_qp(struct ibv_qp *qp, uint32_t number)
{
	struct ibv_qp_attr attr = {
		IBV_QPS_INIT,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = number,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = {{peer.gid, 0, GID_INDEX, 64}, .is_global = 1, .port_num = 1},
		.min_rnr_timer = 12,
		.port_num = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	REQUIRE(!VERB(ibv_modify_qp)(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	REQUIRE(!VERB(ibv_modify_qp)(qp, &attr,
				     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					     IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	REQUIRE(!VERB(ibv_modify_qp)(qp, &attr,
				     IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					     IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					     IBV_QP_MAX_QP_RD_ATOMIC));
}

static void set_up(int fd)
{
	struct card card = {.memory = &own};
	struct ibv_context *context;
	struct ibv_pd *pd;

	REQUIRE(library = dlopen("libibverbs.so.1", RTLD_NOW));
	REQUIRE(context = VERB(ibv_open_device)(VERB(ibv_get_device_list)(NULL)[0]));
	REQUIRE(pd = VERB(ibv_alloc_pd)(context));
	REQUIRE(cq = VERB(ibv_create_cq)(context, 256, NULL, NULL, 0));
	REQUIRE(region = VERB(ibv_reg_mr)(pd, &own, sizeof(own),
					  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	REQUIRE(!VERB(ibv_query_gid)(context, 1, GID_INDEX, &card.gid));
	card.key = region->rkey;
	for (int i = 0; i < 2; i++) {
		struct ibv_qp_cap cap = {2 * CREDITS, i == RECEIVES ? 64 : 0, 1, 1,
					 8 * CREDIT_WORDS};
		struct ibv_qp_init_attr attr = {NULL, cq, cq, NULL, cap, IBV_QPT_RC};

		REQUIRE(qps[i] = VERB(ibv_create_qp)(pd, &attr));
		card.numbers[i] = qps[i]->qp_num;
	}
	REQUIRE(write(fd, &card, sizeof(card)) > 0 &&
		recv(fd, &peer, sizeof(peer), MSG_WAITALL) > 0);
	for (int i = 0; i < 2; i++)
		connect_qp(qps[i], peer.numbers[!i]);
	REQUIRE(write(fd, "", 1) == 1 && read(fd, &card, 1) == 1);
}

static void clear_slot(uint64_t message)
{
	uint64_t credit[CREDIT_WORDS] = {message + 1};
	struct ibv_sge sge = {(uintptr_t)credit, sizeof(credit), 0};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
	struct ibv_recv_wr *bad_receive, receive = {message};

	wr.send_flags = IBV_SEND_INLINE | (message % CREDITS ? 0 : IBV_SEND_SIGNALED);
	wr.wr.rdma.remote_addr = (uintptr_t)&peer.memory->cleared[message % SLOTS];
	wr.wr.rdma.rkey = peer.key;
	REQUIRE(!cq->context->ops.post_recv(qps[RECEIVES], &receive, &bad_receive));
	REQUIRE(!cq->context->ops.post_send(qps[RECEIVES], &wr, &bad));
}

static void send_message(uint64_t message)
{
	static struct ibv_send_wr wr, *bad;
	static struct ibv_sge sge;
	uint64_t *words = own.out[message % SLOTS];

	for (int i = 0; i < WORDS; i++)
		words[i] = message * WORDS + i;
	sge = (struct ibv_sge){(uintptr_t)words, sizeof(own.out[0]), region->lkey};
	wr = (struct ibv_send_wr){message,
				  NULL,
				  &sge,
				  1,
				  IBV_WR_RDMA_WRITE_WITH_IMM,
				  IBV_SEND_SIGNALED,
				  .imm_data = htonl(message)};
	wr.wr.rdma.remote_addr = (uintptr_t)peer.memory->in[message % SLOTS];
	wr.wr.rdma.rkey = peer.key;
	REQUIRE(!cq->context->ops.post_send(qps[SENDS], &wr, &bad));
	memset(&wr, 0xff, sizeof(wr));
	memset(&sge, 0xff, sizeof(sge));
}

/* Returns its longest wait for a message to leave or arrive. */
static double exchange(uint64_t until)
{
	static uint64_t cleared, posted, sent, received;
	double moved_at = now(), stall = 0;

	while (sent < until || received < until) {
		struct ibv_wc wc;

		while (cleared < until && cleared < received + SLOTS)
			clear_slot(cleared++);
		while (posted < sent + SLOTS && posted < until &&
		       *own.cleared[posted % SLOTS] == posted + 1)
			send_message(posted++);
		if (!cq->context->ops.poll_cq(cq, 1, &wc)) {
			usleep(4000);
			continue;
		}
		REQUIRE(wc.status == IBV_WC_SUCCESS);
		if (wc.qp_num == qps[SENDS]->qp_num || wc.opcode & IBV_WC_RECV) {
			stall = MAX(stall, now() - moved_at);
			moved_at = now();
		}
		if (wc.qp_num == qps[SENDS]->qp_num) {
			REQUIRE(wc.wr_id == sent++);
		} else if (wc.opcode & IBV_WC_RECV) {
			REQUIRE(wc.wr_id == received && ntohl(wc.imm_data) == received);
			for (int i = 0; i < WORDS; i++)
				REQUIRE(own.in[received % SLOTS][i] == received * WORDS + i);
			received++;
		}
	}
	return stall;
}

int main(int count, char **arguments)
{
	set_up(meet(atoi(arguments[3]), arguments[4]));
	double start = await_start();

	for (uint64_t round = 1;; round++) {
		sleep_until(start + atof(arguments[1]));
		double stall = exchange(round * (atol(arguments[2]) / sizeof(own.out[0])));

		report(start = now(), stall);
	}
}
