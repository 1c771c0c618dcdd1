/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The few kernel types that the datapath touches. libbpf finds each field's real offset at load
 * time, so one object runs on any kernel and the build needs no vmlinux.h.
 */
#ifndef CCP_KERNEL_TYPES_H
#define CCP_KERNEL_TYPES_H

#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "../ccp/platform.h"

#define AF_INET6 10
#define SOL_IP 0
#define SOL_SOCKET 1
#define SOL_TCP 6
#define SOL_IPV6 41
#define IP_TOS 1
#define SO_PRIORITY 12
#define TCP_CLOSE 7
#define TCP_CONGESTION 13
#define IPV6_TCLASS 67
#define TCP_CONG_NON_RESTRICTED 0x1

enum {
	SK_PACING_NONE,
	SK_PACING_NEEDED
};
enum {
	TCP_CA_CWR = 2,
	TCP_CA_Recovery,
	TCP_CA_Loss
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct in6_addr {
	union {
		u32 u6_addr32[4];
	} in6_u;
};

struct net;

typedef struct {
	struct net *net;
} possible_net_t;

struct net_device {
	int ifindex;
	possible_net_t nd_net;
};

struct dst_entry {
	struct net_device *dev;
};

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	char cb[48];
	unsigned char *head, *data;
	u16 network_header, csum_start;
	u8 ip_summed : 2;
};

struct tcp_skb_cb {
	u32 ack_seq;
};

struct sock_common {
	possible_net_t skc_net;
	int skc_bound_dev_if;
	u32 skc_daddr, skc_rcv_saddr;
	u16 skc_dport, skc_family;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct inode {
	unsigned long i_ino;
};

struct file {
	struct inode *f_inode;
};

struct socket {
	struct file *file;
};

typedef struct {
	int counter;
} atomic_t;

typedef struct refcount_struct {
	atomic_t refs;
} refcount_t;

struct sock {
	refcount_t sk_wmem_alloc;
	struct sock_common __sk_common;
	struct socket *sk_socket;
	struct dst_entry *sk_dst_cache;
	u16 sk_protocol;
	unsigned long sk_pacing_rate, sk_max_pacing_rate;
	u32 sk_pacing_status, sk_priority;
};

struct ipv6_pinfo {
	u8 tclass;
};

struct inet_sock {
	struct ipv6_pinfo *pinet6;
	u16 inet_sport;
	u8 tos;
};

struct inet_connection_sock {
	u64 icsk_ca_priv[13];
	u8 icsk_backoff;
};

struct tcp_rack {
	u32 rtt_us;
};

struct minmax_sample {
	u32 t, v;
};

struct minmax {
	struct minmax_sample s[3];
};

struct tcp_options_received {
	u16 rcv_wscale : 4;
};

struct tcp_sock {
	u64 tcp_clock_cache, tcp_mstamp, delivered_mstamp, bytes_acked, bytes_sent, bytes_received;
	u32 snd_cwnd, snd_cwnd_clamp, snd_ssthresh, prior_cwnd, prr_out;
	u32 mss_cache, srtt_us, snd_una, snd_nxt, write_seq, snd_wnd;
	u16 advmss;
	struct tcp_options_received rx_opt;
	u32 packets_out, sacked_out, lost_out, retrans_out, max_packets_out;
	u32 delivered, delivered_ce, lost, copied_seq;
	u64 bytes_retrans;
	u8 is_cwnd_limited : 1;
	struct tcp_rack rack;
	struct minmax rtt_min;
};

#pragma clang attribute pop

/* Matched by member name. Each program takes its arguments as an array of u64. */
struct tcp_congestion_ops {
	u32 flags;
	char name[16];
	u32 (*min_tso_segs)(struct sock *sk);
	u32 (*tso_segs)(struct sock *sk, u32 mss);
	/* The loader knows the offsets up to here. */
	void (*init)(struct sock *sk);
	void (*release)(struct sock *sk);
	void (*cong_control)(struct sock *sk);
	u32 (*ssthresh)(struct sock *sk);
	u32 (*undo_cwnd)(struct sock *sk);
	void (*set_state)(struct sock *sk, u8 state);
};

CCP_INLINE bool ccp_is_cwnd_limited(const struct tcp_sock *tp)
{
	return BPF_CORE_READ_BITFIELD(tp, is_cwnd_limited);
}

CCP_INLINE bool ccp_read_ipv6(const struct sock *sk, u32 *src, u32 *dst)
{
	const struct sock_common *common = &sk->__sk_common;

	if (!bpf_core_field_exists(common->skc_v6_daddr) || common->skc_family != AF_INET6)
		return false;
	bpf_core_read(src, sizeof(struct in6_addr), &common->skc_v6_rcv_saddr);
	bpf_core_read(dst, sizeof(struct in6_addr), &common->skc_v6_daddr);
	return true;
}

/* An IPv6 socket sends IPv4 to a mapped address, ::ffff:a.b.c.d. */
CCP_INLINE bool ccp_sends_ipv6(const struct sock *sk)
{
	const struct sock_common *common = &sk->__sk_common;

	return bpf_core_field_exists(common->skc_v6_daddr) && common->skc_family == AF_INET6 &&
	       (common->skc_v6_daddr.in6_u.u6_addr32[0] ||
		common->skc_v6_daddr.in6_u.u6_addr32[1] ||
		common->skc_v6_daddr.in6_u.u6_addr32[2] != 0xffff0000);
}

/* 0 for a socket that no process holds. */
CCP_INLINE u64 ccp_inode(const struct sock *sk)
{
	return sk->sk_socket->file->f_inode->i_ino;
}

/* The IPv4 type of service or the IPv6 traffic class, whichever the socket's packets carry. */
CCP_INLINE u8 ccp_tos_of(const struct sock *sk)
{
	const struct inet_sock *inet = (const struct inet_sock *)sk;

	return ccp_sends_ipv6(sk) ? inet->pinet6->tclass : inet->tos;
}

/* Most kernels refuse it for IPv4 over an IPv6 socket. Setting IP_TOS resets the priority. */
CCP_INLINE bool ccp_change_tos(struct sock *sk, u8 tos)
{
	int value = tos, priority = sk->sk_priority;
	long error = ccp_sends_ipv6(sk)
			     ? bpf_setsockopt(sk, SOL_IPV6, IPV6_TCLASS, &value, sizeof(value))
			     : bpf_setsockopt(sk, SOL_IP, IP_TOS, &value, sizeof(value));

	if (sk->sk_priority != priority)
		bpf_setsockopt(sk, SOL_SOCKET, SO_PRIORITY, &priority, sizeof(priority));
	return !error;
}

#endif
