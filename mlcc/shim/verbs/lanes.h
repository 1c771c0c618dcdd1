/* SPDX-License-Identifier: MIT */
#ifndef MLCC_LANES_H
#define MLCC_LANES_H

#include <stdbool.h>

#include "page.h"

#define MS 1000000ULL
/* No control message is this large. A smaller one waits only behind its own queue pair's. */
#define BULK_BYTES 16384

/* agent.c provides these three. The page is NULL until the first queue pair is made. */
extern struct page *page;
void agent_attach(void);
u64 now_ns(void);

/* The first of a peer's lanes, or NULL if the page is full. Only the first fields of `like` count.
 */
struct lane *lanes_join(const struct lane *like);
void lanes_leave(struct lane *lanes);
void lanes_after_fork(void);

void lane_count(struct lane *lane, u64 posted, u64 completed);
void lane_set_busy(struct lane *lane, bool busy);
bool lane_admits(struct lane *lane, u64 size, u64 held_since_ns);
uint8_t traffic_class_for(uint8_t own);

#endif
