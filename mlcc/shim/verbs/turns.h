/* SPDX-License-Identifier: MIT */
#ifndef MLCC_TURNS_H
#define MLCC_TURNS_H

#include "page.h"

/* What the agent gives a process once it knows its job. See ccp_agent/native/src/relay/ranks.rs. */
enum {
	BOARD_FD,
	RANKS_FD,
	BELL_FD,
	TURN_FDS
};

/* It takes the descriptors over. */
void turns_join(const int fds[TURN_FDS]);
void turns_after_fork(void);

/* The time for which the job in front may keep the queue; 0 if there is no plan to follow. */
u64 turns_queue_ns(void);
/* Brings the job's claim up to date. */
void turns_update(void);
/* Whether a message may go now, which it then must. `is_held` if the page counts it already. */
bool turns_admit(u64 size, bool is_held);

#endif
