/* SPDX-License-Identifier: MIT */
#ifndef MLCC_REGISTRY_H
#define MLCC_REGISTRY_H

#include "queue.h"

struct queue *queue_add(struct ibv_qp *qp, const struct ibv_qp_cap *cap);
struct queue *queue_find(const struct ibv_context *context, uint32_t number);
void queue_remove(struct queue *q);
void queues_remove(const struct ibv_context *context);
void queues_release(void);
void queues_after_fork(void);

#endif
