/* SPDX-License-Identifier: MIT */
#include <infiniband/mlx5dv.h>
#include <stdbool.h>

#define MODEL_LOG 4096

/* A queue pair of model.c, and its own completion queue. The counts are of requests. */
struct model_qp {
	struct ibv_qp_ex ex;
	struct ibv_cq cq;
	struct ibv_qp_cap cap;
	bool signals_all, is_extended;
	struct ibv_global_route route;
	uint64_t accepted, executed, freed, polled;
	struct {
		uint64_t id, digest;
		bool is_signalled;
	} log[MODEL_LOG];

	struct ibv_send_wr wr; /* that is being built */
	bool is_open;
	uint64_t staged;
	int error;
};

/* Set, it takes any request unread and executes it at once: the cheapest device there could be. */
extern bool model_is_null;
