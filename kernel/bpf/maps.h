/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The maps that hold what ../tcp/datapath.h needs. The congestion control and the watcher share
 * them. */
#ifndef CCP_BPF_MAPS_H
#define CCP_BPF_MAPS_H

#include "kernel_types.h"
#include "shared.h"
#include "../tcp/datapath.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct ccp_shared);
} mlcc_shared SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, CCP_SLOTS);
	__type(key, u32);
	__type(value, struct ccp_mailbox);
} mlcc_mailboxes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct ccp_socket);
} mlcc_sockets SEC(".maps");

/* The next socket id of each slot that was used and is free again. */
struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, CCP_SLOTS);
	__type(value, u32);
} mlcc_free_ids SEC(".maps");

/* Holds about 14,000 messages. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21);
} mlcc_ring SEC(".maps");

/* For the relay. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} mlcc_claims SEC(".maps");

CCP_INLINE struct ccp_shared *shared_of(const struct ccp_parts *p)
{
	return (void *)p->board - __builtin_offsetof(struct ccp_shared, board);
}

CCP_INLINE void *reserve(struct ccp_shared *shared, u64 size)
{
	void *message = bpf_ringbuf_reserve(&mlcc_ring, size, 0);

	if (!message)
		__sync_fetch_and_add(&shared->counters.lost_messages, 1);
	return message;
}

/* The ring wakes its reader only if that has read all, which it need not have: so force it. */
CCP_INLINE bool ccp_send(const struct ccp_parts *p, void *message, u32 size, bool urgent)
{
	if (!bpf_ringbuf_output(&mlcc_ring, message, size,
				urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
		return true;
	__sync_fetch_and_add(&shared_of(p)->counters.lost_messages, 1);
	return false;
}

CCP_INLINE void ccp_send_claim(const struct ccp_parts *p, struct ccp_claim_message *message)
{
	bpf_ringbuf_output(&mlcc_claims, message, sizeof(*message), BPF_RB_FORCE_WAKEUP);
}

CCP_INLINE bool ccp_send_create(const struct ccp_parts *p)
{
	struct ccp_create *msg = reserve(shared_of(p), sizeof(*msg));

	if (!msg)
		return false;
	ccp_fill_create(p, msg);
	bpf_ringbuf_submit(msg, BPF_RB_FORCE_WAKEUP);
	return true;
}

CCP_INLINE bool ccp_send_report(const struct ccp_parts *p, const struct ccp_program *program)
{
	struct ccp_measure *msg = reserve(shared_of(p), sizeof(*msg));

	if (!msg)
		return false;
	ccp_machine_fill_report(&p->socket->flow.machine, program, p->socket->flow.sid, msg);
	bpf_ringbuf_submit(msg, BPF_RB_FORCE_WAKEUP);
	return true;
}

CCP_INLINE void ccp_count_fault(const struct ccp_parts *p)
{
	__sync_fetch_and_add(&shared_of(p)->counters.faults, 1);
}

CCP_INLINE u8 ccp_get_tos(const struct ccp_parts *p)
{
	return ccp_tos_of(p->sk);
}

CCP_INLINE bool ccp_set_tos(const struct ccp_parts *p, u8 tos)
{
	if (ccp_change_tos(p->sk, tos))
		return true;
	__sync_fetch_and_add(&shared_of(p)->counters.failed_marks, 1);
	return false;
}

/* Returns 0 if every slot is taken. */
CCP_INLINE u32 take_sid(struct ccp_shared *shared)
{
	u32 sid, slot;

	if (!bpf_map_pop_elem(&mlcc_free_ids, &sid))
		return sid;
	if (READ_ONCE(shared->slots_used) < CCP_SLOTS) {
		slot = __sync_fetch_and_add(&shared->slots_used, 1);
		if (slot < CCP_SLOTS)
			return CCP_SLOTS + slot;
	}
	__sync_fetch_and_add(&shared->counters.refused_flows, 1);
	return 0;
}

CCP_INLINE struct ccp_shared *find_shared(void)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(&mlcc_shared, &zero);
}

/* Fills in the rest of `p`. Only under a lease does a socket get an id, or `flags` count. */
CCP_INLINE void find_socket(struct ccp_parts *p, u64 flags)
{
	struct sock *sk = p->sk;
	struct ccp_shared *shared = find_shared();
	struct ccp_socket *socket;
	bool leased;
	u32 slot;

	if (!shared)
		return;
	leased = ccp_lease_holds(&shared->board, ((struct tcp_sock *)sk)->tcp_mstamp);
	socket = bpf_sk_storage_get(&mlcc_sockets, sk, NULL, leased ? flags : 0);
	if (!socket)
		return;
	if (!socket->flow.sid && leased)
		socket->flow.sid = take_sid(shared);
	slot = socket->flow.sid % CCP_SLOTS;
	p->mailbox = bpf_map_lookup_elem(&mlcc_mailboxes, &slot);
	if (!socket->flow.sid || !p->mailbox)
		return;
	p->socket = socket;
	p->board = &shared->board;
}

CCP_INLINE void forget(struct sock *sk)
{
	struct ccp_socket *socket = bpf_sk_storage_get(&mlcc_sockets, sk, NULL, 0);
	struct ccp_shared *shared = find_shared();
	struct ccp_measure *msg;
	u32 sid;

	if (!socket || !shared)
		return;
	sid = socket->flow.sid;
	ccp_on_release(&(struct ccp_parts){sk, NULL, socket, &shared->board});
	bpf_sk_storage_delete(&mlcc_sockets, sk);
	if (!sid)
		return;
	/* If this is lost, the agent learns of the close when the slot is next used. */
	msg = reserve(shared, sizeof(*msg));
	if (msg) {
		ccp_fill_measure_header(msg, sid, 0, 0);
		bpf_ringbuf_submit(msg, BPF_RB_FORCE_WAKEUP);
	}
	sid += CCP_SLOTS;
	if (sid < CCP_SLOTS) /* wrapped, and an id is never 0 */
		sid += CCP_SLOTS;
	bpf_map_push_elem(&mlcc_free_ids, &sid, 0);
}

#endif
