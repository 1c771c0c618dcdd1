/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the agent's messages write and the ACK path reads: one board per agent, and one mailbox per
 * flow. There is one writer at a time, and readers never wait for it.
 */
#ifndef CCP_BOARD_H
#define CCP_BOARD_H

#include "machine.h"

#define CCP_MAX_PROGRAMS 256

/* What an update can set: the control registers, then Cwnd and Rate. */
#define CCP_FIELD_CWND CCP_BANK
#define CCP_FIELD_RATE (CCP_BANK + 1)
#define CCP_FIELDS (CCP_BANK + 2)

struct ccp_board {
	u64 lease_end_us; /* on CLOCK_MONOTONIC, as tcp_mstamp is */
	u32 epoch; /* counts the agents that have attached; 0 is none */
	u32 program_count, code_used;
	struct ccp_program programs[CCP_MAX_PROGRAMS];
	struct ccp_instruction code[CCP_CODE_SIZE];
};

/*
 * A sequence lock: `seq` is odd during a write. Each part is stamped with the `seq` of the write
 * that last set it, so a flow applies each value once, however many writes it has slept through.
 */
struct ccp_mailbox {
	u32 seq;
	u32 sid, epoch; /* whom it is for */
	u32 program; /* index in the board + 1; 0 hands the flow back to the fallback */
	u32 program_stamp;
	u32 stamps[CCP_FIELDS]; /* 0: not set since the program was */
	u64 values[CCP_FIELDS];
};

CCP_INLINE bool ccp_lease_holds(const struct ccp_board *board, u64 now_us)
{
	return now_us < READ_ONCE(board->lease_end_us);
}

#endif
