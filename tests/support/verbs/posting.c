// SPDX-License-Identifier: MIT
/*
 * posting classic|extended|mlx5 SIZE COUNT [TRAFFIC_CLASS [FLOW_LABEL]]: posts to model.c, and
 * prints what it saw. With OPENS defined it opens the library as NCCL does. It ends when its input
 * does.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"

#define DEPTH 16

#ifdef OPENS
#define VERB(name) ((typeof(name) *)dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), #name, OPENS))
#else
#define VERB(name) name
#endif

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static int post(struct ibv_qp *qp, bool is_extended, uint32_t size)
{
	struct ibv_qp_ex *ex = (void *)qp;
	struct ibv_send_wr *bad, wr = {.sg_list = &(struct ibv_sge){.length = size},
				       .num_sge = 1,
				       .send_flags = IBV_SEND_SIGNALED};

	if (!is_extended)
		return qp->context->ops.post_send(qp, &wr, &bad);
	ibv_wr_start(ex);
	ex->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(ex, 0, 0);
	ibv_wr_set_sge(ex, 0, 0, size);
	return ibv_wr_complete(ex);
}

static struct ibv_qp *create(struct ibv_pd *pd, const char *manner)
{
	struct ibv_qp_init_attr_ex made = {.cap = {DEPTH, .max_send_sge = 1},
					   .qp_type = IBV_QPT_RC};
	typeof(mlx5dv_create_qp) *own;

	if (!strcmp(manner, "classic"))
		return VERB(ibv_create_qp)(pd, (void *)&made);
	if (!strcmp(manner, "mlx5")) {
		own = dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), "mlx5dv_create_qp", "MLX5_1.3");
		return own(pd->context, &made, &(struct mlx5dv_qp_init_attr){0});
	}
	made.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	return verbs_get_ctx(pd->context)->create_qp_ex(pd->context, &made);
}

int main(int count, char **arguments)
{
	bool is_extended = !strcmp(arguments[1], "extended");
	long size = atol(arguments[2]), posts = atol(arguments[3]);
	struct ibv_pd pd = {VERB(ibv_open_device)(NULL)};
	struct ibv_qp *qp = create(&pd, arguments[1]);
	const struct ibv_global_route *route = &((struct model_qp *)qp)->route;
	struct ibv_qp_attr attr = {IBV_QPS_RTR, .path_mtu = IBV_MTU_2048};
	double posting_ns = 0, polling_ns = 0;
	struct ibv_wc wc[DEPTH];
	Dl_info poster;

	*(bool *)dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "model_is_null") = true;
	attr.ah_attr = (struct ibv_ah_attr){.is_global = 1, .port_num = 1};
	attr.ah_attr.grh.dgid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 10, 0, 0, 2}};
	attr.ah_attr.grh.traffic_class = count > 4 ? atoi(arguments[4]) : 0;
	attr.ah_attr.grh.flow_label = count > 5 ? atoi(arguments[5]) : 0;
	VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU);
	attr.qp_state = IBV_QPS_RTS;
	VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE);
	dladdr(qp->context->ops.post_send, &poster);
	printf("{\"is_wrapped\": %d, \"traffic_class\": %d, \"label\": %u}\n",
	       !strstr(poster.dli_fname, "libibverbs"), route->traffic_class, route->flow_label);
	fflush(stdout);

	while (getchar() == '\n') {
		for (long done = 0; done < posts; done += DEPTH) {
			double start_ns = now_ns(), posted_ns;

			for (int i = 0; i < DEPTH; i++)
				if (post(qp, is_extended, size))
					return 1;
			posted_ns = now_ns();
			for (int left = DEPTH; left;)
				left -= ibv_poll_cq(qp->send_cq, DEPTH, wc);
			posting_ns += posted_ns - start_ns;
			polling_ns += now_ns() - posted_ns;
		}
		printf("{\"post_ns\": %f, \"poll_ns\": %f}\n", posting_ns / posts,
		       polling_ns / posts);
		fflush(stdout);
		posting_ns = polling_ns = 0;
	}
	return VERB(ibv_destroy_qp)(qp) || VERB(ibv_close_device)(pd.context);
}
