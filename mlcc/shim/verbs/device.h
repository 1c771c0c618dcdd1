/* SPDX-License-Identifier: MIT */
#ifndef MLCC_DEVICE_H
#define MLCC_DEVICE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* The calls of the library that a context came from. */
struct library {
	typeof(ibv_query_gid) *query_gid;
	typeof(ibv_qp_to_qp_ex) *qp_to_qp_ex;
};

void device_wrap(struct ibv_context *context, const struct library *library);
void device_unwrap(struct ibv_context *context);
void device_add_qp(struct ibv_qp *qp, const struct ibv_qp_cap *cap, bool signals_all);
void device_add_qp_ex(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attr);
int device_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask,
		     typeof(ibv_modify_qp) *modify);
int device_destroy_qp(struct ibv_qp *qp, typeof(ibv_destroy_qp) *destroy);

#endif
