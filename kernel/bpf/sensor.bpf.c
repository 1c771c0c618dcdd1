// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Tells the agent which process moves bulk data through which socket, in any namespace, and keeps
 * the variables that name a process's job from being lost when it sets its title.
 *
 * It acts when data moves, and not when a socket is made. So it finds connections that are older
 * than the agent, costs a connect nothing, and needs no cgroup.
 *
 * The programs that run for each packet count their runs, and the agent detaches them for as much
 * of the time as keeps them cheap. What they tell changes seldom.
 *
 * Its iterator reads and changes the sockets that the agent names. A copy of a descriptor would do
 * that too, but under version 1 of cgroups it gives the socket the agent's net_cls and net_prio.
 */
#include "kernel_types.h"
#include "sensor.h"
#include "../tcp/addresses.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* No control message is this large, and no socket carries this much in small parts by chance. */
#define BULK_BYTES 32768
#define BULK_IN_PARTS 262144
/* A socket is reported again, in case the agent could not yet tell its job. */
#define REPEAT_NS 5000000000ULL
#define MAX_PID_LEVELS 8
#define IPPROTO_MPTCP 262
/* Pieces of CCP_VARIABLE_BYTES. Kubernetes gives a pod seven variables for each service. */
#define MAX_PIECES 65536

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct mm_struct {
	unsigned long env_start, env_end;
};

struct task_struct {
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

#pragma clang attribute pop

/* The inode of the agent's, in which process ids are reported. */
const volatile u32 pid_namespace;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} mlcc_bulk SEC(".maps");

struct reported {
	u64 due_ns; /* when it may be reported again */
	u32 last_device;
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct reported);
} mlcc_reported SEC(".maps");

/* By inode. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, CCP_ASKED_SOCKETS);
	__type(key, u64);
	__type(value, struct ccp_socket_change);
} mlcc_asked SEC(".maps");

/* By process id, until when the agent wants no word of it. A busy server would flood the agent. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, u32);
	__type(value, u64);
} mlcc_muted SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 64);
	__type(key, struct ccp_variable);
	__type(value, u8);
} mlcc_variables SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct ccp_environment);
} mlcc_environs SEC(".maps");

/* Too large for the stack. */
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct ccp_environment);
} mlcc_scratch SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} mlcc_packets SEC(".maps");

CCP_INLINE void count_packet(void)
{
	u32 zero = 0;
	u64 *count = bpf_map_lookup_elem(&mlcc_packets, &zero);

	if (count)
		++*count;
}

/* 0 for a process that the agent cannot see. */
CCP_INLINE u32 current_pid(void)
{
	struct pid *pid = bpf_get_current_task_btf()->group_leader->thread_pid;
	u32 level;

	for (level = 0; level < MAX_PID_LEVELS && level <= pid->level; level++) {
		struct upid *id = (void *)pid->numbers + level * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(id, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

CCP_INLINE void report(struct sock *sk)
{
	struct reported *known = bpf_sk_storage_get(&mlcc_reported, sk, NULL, 0);
	u64 now_ns = bpf_ktime_get_ns(), *muted_ns;
	struct ccp_bulk_event event = {};

	if (known && now_ns < known->due_ns)
		return;
	event.pid = current_pid();
	muted_ns = bpf_map_lookup_elem(&mlcc_muted, &event.pid);
	if (muted_ns && now_ns < *muted_ns) {
		if (known)
			known->due_ns = *muted_ns;
		return;
	}
	known = bpf_sk_storage_get(&mlcc_reported, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	event.inode = ccp_inode(sk);
	/* One of the kernel's own has no inode. A report that finds the ring full is still due. */
	if (known && (!event.pid || !event.inode ||
		      !bpf_ringbuf_output(&mlcc_bulk, &event, sizeof(event), 0)))
		known->due_ns = now_ns + REPEAT_NS;
}

CCP_INLINE int on_send(struct sock *sk, u64 size)
{
	struct tcp_sock *tp = bpf_skc_to_tcp_sock(sk);

	if (tp && (size + (u32)(tp->write_seq - tp->snd_una) >= BULK_BYTES ||
		   tp->bytes_acked >= BULK_IN_PARTS))
		report(sk);
	else if (size >= BULK_BYTES && sk->sk_protocol == IPPROTO_MPTCP)
		report(sk); /* its subflows have its inode */
	return 0;
}

SEC("tp_btf/sock_send_length")
int mlcc_has_sent(u64 *args)
{
	return on_send((struct sock *)args[0], (s32)args[1] >= BULK_BYTES ? BULK_BYTES : 0);
}

/* In its place before Linux 6.3, which has no such tracepoint. */
SEC("fentry/tcp_sendmsg")
int mlcc_sends(u64 *args)
{
	return on_send((struct sock *)args[0], args[2]);
}

/* TCP calls it whenever it has copied data to a process, even in the middle of a long read. */
SEC("tp_btf/tcp_rcv_space_adjust")
int mlcc_receives(u64 *args)
{
	struct tcp_sock *tp = bpf_skc_to_tcp_sock((void *)args[0]);

	count_packet();
	if (tp && tp->bytes_received >= BULK_IN_PARTS)
		report((struct sock *)args[0]);
	return 0;
}

/* A route does not tell where a packet goes once netfilter, a bridge or a tunnel has had it. */
SEC("tp_btf/net_dev_queue")
int mlcc_queues(u64 *args)
{
	struct sk_buff *skb = (struct sk_buff *)args[0];
	struct sock *sk = skb->sk;
	struct reported *known = sk ? bpf_sk_storage_get(&mlcc_reported, sk, NULL, 0) : NULL;

	count_packet();
	if (known && skb->dev->nd_net.net == sk->__sk_common.skc_net.net)
		known->last_device = skb->dev->ifindex;
	return 0;
}

CCP_INLINE void change(struct sock *sk, struct ccp_socket_change *asked)
{
	u64 control[2] = {}, *old = (u64 *)asked->old_control;
	u8 tos = ccp_tos_of(sk);

	if (!bpf_getsockopt(sk, SOL_TCP, TCP_CONGESTION, control, sizeof(control)) &&
	    control[0] == old[0] && control[1] == old[1])
		bpf_setsockopt(sk, SOL_TCP, TCP_CONGESTION, asked->new_control, sizeof(control));
	if (asked->old_marks >> (tos >> 2) & 1)
		ccp_change_tos(sk, asked->new_mark << 2 | (ccp_tos_of(sk) & 3));
}

/* It runs with the socket locked, for each of the namespace in which the agent opened it. */
SEC("iter/tcp")
int mlcc_visits(u64 *args)
{
	struct seq_file *output = ((struct bpf_iter_meta *)args[0])->seq;
	struct sock_common *common = (struct sock_common *)args[1];
	struct sock *sk = common ? (struct sock *)bpf_skc_to_tcp_sock(common) : NULL;
	struct ccp_socket_facts facts = {};
	struct ccp_socket_change *asked;
	struct reported *known;

	if (!sk || !sk->__sk_common.skc_dport)
		return 0;
	facts.inode = ccp_inode(sk);
	asked = bpf_map_lookup_elem(&mlcc_asked, &facts.inode);
	if (!asked)
		return 0;
	change(sk, asked);
	ccp_read_addresses(sk, facts.local, facts.remote);
	known = bpf_sk_storage_get(&mlcc_reported, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	facts.cookie = bpf_get_socket_cookie(sk);
	facts.bytes_acked = ((struct tcp_sock *)sk)->bytes_acked;
	facts.local_port = ((struct inet_sock *)sk)->inet_sport;
	facts.remote_port = sk->__sk_common.skc_dport;
	facts.routed_device = sk->sk_dst_cache->dev->ifindex ?: sk->__sk_common.skc_bound_dev_if;
	facts.last_device = known ? known->last_device : 0;
	facts.mark = ccp_tos_of(sk) >> 2;
	bpf_getsockopt(sk, SOL_TCP, TCP_CONGESTION, facts.control, sizeof(facts.control));
	bpf_seq_write(output, &facts, sizeof(facts));
	return 0;
}

struct walk {
	struct ccp_environment *kept;
	u64 at, end;
	bool in_variable; /* the last piece did not reach its end */
};

static long read_piece(u32 index, struct walk *walk)
{
	struct ccp_variable start = {.bits = 8 * sizeof(start.text)};
	u64 size = walk->kept->size;
	bool is_start = !walk->in_variable;
	long length;

	if (walk->at >= walk->end || size >= CCP_ENVIRONMENT_BYTES)
		return 1;
	length = bpf_probe_read_user_str(walk->kept->text + size, CCP_VARIABLE_BYTES,
					 (void *)walk->at);
	if (length <= 0)
		return 1;
	__builtin_memcpy(start.text, walk->kept->text + size, sizeof(start.text));
	if (is_start && bpf_map_lookup_elem(&mlcc_variables, &start))
		walk->kept->size = size + length;
	walk->in_variable = length == CCP_VARIABLE_BYTES;
	walk->at += length - walk->in_variable;
	return 0;
}

SEC("tp_btf/sched_process_exec")
int mlcc_execs(u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u32 zero = 0;
	struct walk walk = {bpf_map_lookup_elem(&mlcc_scratch, &zero), task->mm->env_start,
			    task->mm->env_end};

	if (!walk.kept)
		return 0;
	walk.kept->size = 0;
	bpf_loop(MAX_PIECES, read_piece, &walk, 0);
	bpf_task_storage_delete(&mlcc_environs, task);
	if (walk.kept->size)
		bpf_task_storage_get(&mlcc_environs, task, walk.kept,
				     BPF_LOCAL_STORAGE_GET_F_CREATE);
	return 0;
}
