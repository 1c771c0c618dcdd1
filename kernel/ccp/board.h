/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the agent's messages write and the ACK path reads: one board per agent, and one mailbox per
 * flow. There is one such writer at a time beside the relay, and readers never wait for either.
 */
#ifndef CCP_BOARD_H
#define CCP_BOARD_H

#include "machine.h"
#include "plan.h"

#define CCP_MAX_PROGRAMS 256
/* Linux counts inodes up, so two sockets share a place only if this many were made in between. */
#define CCP_WANTED_SOCKETS 65536

/* What an update can set: the control registers, then Cwnd and Rate. */
#define CCP_FIELD_CWND CCP_BANK
#define CCP_FIELD_RATE (CCP_BANK + 1)
#define CCP_FIELDS (CCP_BANK + 2)

/*
 * What a job's sockets share. They run on several CPUs, so sums change only by ccp_add(), and each
 * socket takes back its own part when it leaves. The other fields are hints that the next ACK
 * corrects: a lost or torn write costs one wrong decision. The agent writes only `plan` and
 * `forecast`, for which the same holds.
 */
struct ccp_job {
	u64 acked;
	u64 unsent, in_flight, busy_sockets;

	u64 drained_us; /* when it last had no busy socket */
	u64 burst_us, burst_acked; /* the start of the current burst */
	u64 most_busy_sockets; /* at once, in that burst */
	u64 round; /* counts the times that its sockets have started again after a rest */
	u64 queued_us, acked_us; /* in that burst: the time with a queue, up to its latest ACK */
	u64 active_us; /* when it last wrote, or took in bulk data */
	u64 gap_from_us,
		gap_until_us; /* since that write, the longest pause that a read has ended */
	u64 paused_us, paused_squares; /* sums over the pauses that its writes have ended */
	u64 census; /* of downloads: a span of time, and the sockets counted in it and the last */
	u32 counted, counted_before;

	/* The forecast burst that is under way, and what it was looked up for. */
	u64 expected_from;
	struct ccp_expected_burst expected;
	u64 looked_up_at;
	u32 looked_up_version;

	u32 forecast_version;

	/* Its turn, as last decided. */
	u64 decided_ns;
	s64 lag_ns;
	u64 debt_ns;
	u16 speed, fair_speed;
	u8 is_overdue;

	struct ccp_plan plan;
	struct ccp_forecast forecast;
};

struct ccp_transfer {
	u64 acked, busy_sockets;
	u64 most_busy_sockets; /* at once, since it last had none */
	u64 busy_us, queued_us, local_us, resent; /* sums, of which the times go up to `timed_us` */
	u64 timed_us;
	u64 reported_us;
	u32 reported_busy;
	struct ccp_grant grant;
};

/* Written by the job's sockets, or by the relay. A torn read costs one wrong decision. */
struct ccp_posted_claim {
	struct ccp_claim claim;
	u64 at_ns;
};

struct ccp_board {
	u64 lease_end_us; /* on CLOCK_MONOTONIC, as tcp_mstamp is */
	u32 epoch; /* counts the agents that have attached; 0 is none */
	u32 program_count, code_used;
	struct ccp_posted_claim claims[CCP_MAX_CLAIMS];
	struct ccp_job jobs[CCP_MAX_JOBS];
	struct ccp_transfer transfers[CCP_MAX_TRANSFERS];
	u32 wanted[CCP_WANTED_SOCKETS]; /* inodes of sockets to watch, each at its remainder */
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
	u32 job, transfer; /* numbers + 1, for a flow that has joined one; stamped as the program is
			    */
	u32 program_stamp;
	u32 stamps[CCP_FIELDS]; /* 0: not set since the program was */
	u64 values[CCP_FIELDS];
};

CCP_INLINE bool ccp_lease_holds(const struct ccp_board *board, u64 now_us)
{
	return now_us < READ_ONCE(board->lease_end_us);
}

CCP_INLINE bool ccp_is_wanted(const struct ccp_board *board, u32 inode)
{
	return inode && READ_ONCE(board->wanted[inode % CCP_WANTED_SOCKETS]) == inode;
}

#endif
