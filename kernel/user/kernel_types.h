/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Stand-ins for the few kernel types that the datapath touches. */
#ifndef CCP_USER_KERNEL_TYPES_H
#define CCP_USER_KERNEL_TYPES_H

#include "../ccp/platform.h"

enum {
	SK_PACING_NONE,
	SK_PACING_NEEDED
};
enum {
	TCP_CA_Open,
	TCP_CA_CWR = 2,
	TCP_CA_Recovery,
	TCP_CA_Loss
};

struct sock {
	struct sock_common {
		u32 skc_daddr, skc_rcv_saddr;
		u16 skc_dport;
	} __sk_common;
	unsigned long sk_pacing_rate, sk_max_pacing_rate;
	u32 sk_pacing_status;
	struct {
		struct {
			int counter;
		} refs;
	} sk_wmem_alloc;
};

struct inet_sock {
	struct sock sk;
	u16 inet_sport;
	u8 tos;
};

struct inet_connection_sock {
	struct inet_sock inet;
	u8 icsk_backoff;
};

struct tcp_sock {
	union {
		struct inet_sock inet;
		struct inet_connection_sock icsk;
	};
	u64 tcp_clock_cache, tcp_mstamp, delivered_mstamp, bytes_acked, bytes_sent;
	u32 snd_cwnd, snd_cwnd_clamp, snd_ssthresh, prior_cwnd, prr_out;
	u32 mss_cache, srtt_us, snd_una, snd_nxt, write_seq, high_seq, snd_wnd;
	u32 packets_out, sacked_out, lost_out, retrans_out, max_packets_out;
	u32 delivered, delivered_ce, lost, copied_seq;
	u64 bytes_retrans;
	bool is_cwnd_limited;
	struct {
		struct {
			u32 v;
		} s[1];
	} rtt_min;
	struct {
		u32 rtt_us;
	} rack;
};

CCP_INLINE bool ccp_is_cwnd_limited(const struct tcp_sock *tp)
{
	return tp->is_cwnd_limited;
}

CCP_INLINE u64 ccp_inode(const struct sock *sk)
{
	return 0;
}

CCP_INLINE bool ccp_read_ipv6(const struct sock *sk, u32 *src, u32 *dst)
{
	return false;
}

#endif
