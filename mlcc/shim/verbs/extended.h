/* SPDX-License-Identifier: MIT */
#ifndef MLCC_EXTENDED_H
#define MLCC_EXTENDED_H

#include "queue.h"

bool extended_knows(u64 send_ops_flags);
void extended_wrap(struct queue *q, struct ibv_qp_ex *ex);

#endif
