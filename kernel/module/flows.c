// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/hashtable.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "flows.h"

static DEFINE_XARRAY_FLAGS(entries, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_BH);
static DEFINE_HASHTABLE(by_socket, 14); /* changed under the lock of `entries` */
static u32 next_sid;
atomic_long_t ccp_flow_count;

struct ccp_entry *ccp_find_entry(u32 sid)
{
	return xa_load(&entries, sid);
}

struct ccp_entry *ccp_entry_of(const struct sock *sk)
{
	struct ccp_entry *entry;

	hash_for_each_possible_rcu(by_socket, entry, by_socket,
				   (unsigned long)sk) if (entry->sk == sk) return entry;
	return NULL;
}

struct ccp_entry *ccp_add_entry(const struct sock *sk)
{
	const gfp_t flags = GFP_ATOMIC | __GFP_NOWARN;
	struct ccp_entry *entry = kzalloc(sizeof(*entry), flags);

	if (!entry)
		return NULL;
	entry->sk = sk;
	entry->net = sock_net(sk);
	if (xa_alloc_cyclic_bh(&entries, &entry->socket.flow.sid, entry, xa_limit_32b, &next_sid,
			       flags) < 0) {
		kfree(entry);
		return NULL;
	}
	xa_lock_bh(&entries);
	hash_add_rcu(by_socket, &entry->by_socket, (unsigned long)sk);
	xa_unlock_bh(&entries);
	atomic_long_inc(&ccp_flow_count);
	return entry;
}

void ccp_remove_entry(struct ccp_entry *entry)
{
	xa_lock_bh(&entries);
	__xa_erase(&entries, entry->socket.flow.sid);
	hash_del_rcu(&entry->by_socket);
	xa_unlock_bh(&entries);
	kfree_rcu(entry, rcu);
	atomic_long_dec(&ccp_flow_count);
}

void ccp_destroy_entries(void)
{
	struct ccp_entry *entry;
	unsigned long sid;

	xa_for_each (&entries, sid, entry) {
		WARN_ON(entry->socket.taken); /* such a socket holds the module */
		kfree(entry);
	}
	xa_destroy(&entries);
}
