/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The table of flows, by id and by socket. Sockets add and remove their own; lookups use RCU. */
#ifndef CCP_FLOWS_H
#define CCP_FLOWS_H

#include <net/tcp.h>

static inline bool ccp_is_cwnd_limited(const struct tcp_sock *tp)
{
	return tp->is_cwnd_limited;
}

/* 0 for a socket that no process holds. */
static inline unsigned long ccp_inode(const struct sock *sk)
{
	struct socket *holder = READ_ONCE(sk->sk_socket);

	return holder && holder->file ? SOCK_INODE(holder)->i_ino : 0;
}

static inline bool ccp_read_ipv6(const struct sock *sk, u32 *src, u32 *dst)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6) {
		memcpy(src, &sk->sk_v6_rcv_saddr, sizeof(struct in6_addr));
		memcpy(dst, &sk->sk_v6_daddr, sizeof(struct in6_addr));
		return true;
	}
#endif
	return false;
}

#include "../tcp/socket.h"

struct ccp_entry {
	struct ccp_socket socket;
	struct ccp_mailbox mailbox;
	/* Compared, never followed. */
	const struct sock *sk;
	const struct net *net;
	struct hlist_node by_socket;
	struct rcu_head rcu;
};

extern atomic_long_t ccp_flow_count;

struct ccp_entry *ccp_find_entry(u32 sid);
struct ccp_entry *ccp_entry_of(const struct sock *sk);
/* NULL without memory. */
struct ccp_entry *ccp_add_entry(const struct sock *sk);
void ccp_remove_entry(struct ccp_entry *entry);
void ccp_destroy_entries(void);

#endif
