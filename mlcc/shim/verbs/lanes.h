/* SPDX-License-Identifier: MIT */
#ifndef MLCC_LANES_H
#define MLCC_LANES_H

#include "page.h"

/* No control message is this large. A smaller one waits only behind its own queue pair's. */
#define BULK_BYTES 16384
/* Smaller requests, like NCCL's credits, are not counted: they would add up to a bulk message. */
#define COUNTED_BYTES 1024

/* The first of a peer's lanes, or NULL if the page is full. Only the first fields of `like` count.
 */
struct lane *lanes_join(const struct lane *like);
void lanes_leave(struct lane *lanes);
void lanes_after_fork(void);

void lane_count(struct lane *lane, u64 posted, u64 completed);
void lane_set_busy(struct lane *lane, bool busy);

/* For the next queue pair of that kind; 0 if the agent has given none. */
uint32_t lane_next_label(const struct lane *lanes, bool receives);
uint8_t traffic_class_for(uint8_t own);

#endif
