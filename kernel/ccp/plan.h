/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the agent and the datapath tell each other about jobs. A job is the sockets that take their
 * turn together, and a transfer is those of them that send to one address. The agent numbers both.
 * Sizes are bytes of TCP payload, and rates are such bytes per second. No struct has padding.
 */
#ifndef CCP_PLAN_H
#define CCP_PLAN_H

#include "protocol.h"

/* A shorter pause does not end a burst. It is below 1 ms, so that a silence of 1 ms does. */
#define CCP_MIN_SILENCE_US 800

/* Bytes per second, 8.8 Tbit/s. Times a round trip below 2^24 us, it fits in 64 bits. */
#define CCP_MAX_RATE (1ULL << 40)
#define CCP_MAX_SPAN_US ((1U << 24) - 1)

#define CCP_MAX_JOBS 512
#define CCP_MAX_TRANSFERS 4096
#define CCP_MAX_CLASSES 8
/* The agent renews a forecast every 50 ms, which holds at most this many bursts of 1.5 ms. */
#define CCP_FORECAST_BURSTS 32
/* The weights of a priority are in units of 1 / this. */
#define CCP_WEIGHT_SHIFT 10
#define CCP_WEIGHT_ONE (1 << CCP_WEIGHT_SHIFT)

/* Claims that one host posts or reads. Number 0 stands for none. */
#define CCP_MAX_CLAIMS 1024
/* Of one job on one host. A rival counts once for each link on which they meet. */
#define CCP_MAX_RIVALS 64
/* Shares of a link, and speeds, are in units of 1 / this. */
#define CCP_WHOLE_SHIFT 12
#define CCP_WHOLE (1 << CCP_WHOLE_SHIFT)

/* A job is sending. claims.h has the law. */
struct ccp_claim {
	s64 priority_ns;
	u32 lasts_ns; /* 0: it is withdrawn */
	s16 fall; /* of the priority as time passes; a weight */
	u16 speed;
};

/* Those of one link stand together. */
struct ccp_rival {
	u16 claim; /* the number of the one that speaks for it on the link */
	u16 share; /* that it could use */
	u16 own_share; /* that this job could use; 0 in all but a link's last entry */
	u16 wins_ties;
	u32 weighted_share; /* `share`, times its weight over this job's */
};

struct ccp_plan {
	u64 rate; /* of the job from this host, with the network to itself; 0: there is no plan */
	u32 queue_ns; /* how long the job in front may keep the queue */
	u32 remaining_weight;
	u32 free_lag_ns; /* of a lag either way, this much does not count */
	u16 own_claim; /* that this host posts for the job */
	u16 leader_claim; /* that has the job's priority, if another host posts it */
	u16 rival_count;
	u8 is_background; /* every claim is better than this job */
	u8 class_count, level; /* its place among the classes */
	u8 keeps_lag; /* a small one fades slowly */
	u8 unused[2];
	u8 dscp[CCP_MAX_CLASSES];
	struct ccp_rival rivals[CCP_MAX_RIVALS];
};

struct ccp_expected_burst {
	u64 least; /* a silence after fewer bytes is a stall, and not its end */
	u64 usual;
	u64 goal; /* from its start: its own end, or that of the iteration */
};

/* The job's next bursts. The last stands for all that follow. */
struct ccp_forecast {
	u64 from; /* the job's count of acknowledged bytes at the start of the first */
	struct ccp_expected_burst bursts[CCP_FORECAST_BURSTS];
};

struct ccp_grant {
	u64 rate; /* a ceiling, which the transfer's busy sockets split; 0 for none */
	u32 report_interval_us;
	u8 urgent; /* also report each start and stop, and wake the agent for it */
	u8 waiting; /* the ceiling is a trickle, while another job has its turn */
	u16 unused;
};

/* A socket that is held by its receive window. The agent sets only `job`. */
struct ccp_download {
	u64 least_rtt_ns, timed_ns, census;
	u32 edge, timed_edge; /* the end of all its windows: so far, and before `timed_ns` */
	u32 job, unused;
};

/* From the agent. A join ends the program of the flow that the header names. */
struct ccp_join_message {
	struct ccp_header header;
	u32 job, transfer;
};

/* In the rest, the header's `sid` is the number of the job or the transfer. */
struct ccp_plan_message {
	struct ccp_header header;
	struct ccp_plan plan;
};

struct ccp_forecast_message {
	struct ccp_header header;
	struct ccp_forecast forecast;
};

struct ccp_grant_message {
	struct ccp_header header;
	struct ccp_grant grant;
};

/* Both ways between the datapath and the relay. The header has the claim's number. */
struct ccp_claim_message {
	struct ccp_header header;
	struct ccp_claim claim;
};

/* To the agent: a job has begun to send after a silence. Counts run on from any earlier job's. */
struct ccp_burst_message {
	struct ccp_header header;
	u64 start_us, silence_us;
	u64 acked;
	u64 queued_us; /* of the burst before it: for how long its packets met a queue */
	u64 paused_us, paused_squares;
};

struct ccp_progress_message {
	struct ccp_header header;
	u64 at_us;
	u64 acked, job_acked;
	u64 busy_us, queued_us, local_us, resent;
	u32 busy_sockets, unused;
};

/* CCP_MSG_OUTLASTED has only a header: that flow has stayed busy through its job's silences. */

#endif
