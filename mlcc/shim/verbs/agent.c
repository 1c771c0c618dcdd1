// SPDX-License-Identifier: MIT
/*
 * Hands the page to the agent, and runs this library's one thread. The thread renews the job's
 * claim, lets deferred sends go, finds a new agent, and ends the lease of one that has died.
 *
 * A byte on the socket says "look at the page". The agent's may bring the descriptors of turns.h.
 * ccp_agent/rdma/server.py is the other end.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent.h"
#include "libc.h"
#include "registry.h"
#include "turns.h"

#define SOCKET "/run/mlcc/rdma/mlcc.socket"

/* Under a plan the thread ticks, so that a post never has to wake it: within these bounds, four
 * times in the time that a queue lasts. */
#define MIN_TICK_MS 1
#define MAX_TICK_MS 10
#define IDLE_MS 250
/* For the agent's first word, which brings the job's traffic class, and for a peer's labels. */
#define ANSWER_MS 2000
#define LABELS_MS 3000
/* A process with more peers spreads by chance, and is not kept waiting for the rest. */
#define MAX_AWAITED_PEERS 16
/* Idle ticks between attempts to connect. */
#define RETRY_TICKS 4

static pthread_mutex_t attaching = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int page_fd = -1, agent = -1;
static _Atomic bool is_late;

/*
 * Only root can make the socket's folder, so whoever listens there is the agent. It takes no
 * descriptors, and opens the page through /proc.
 */
static void connect_agent(void)
{
	agent = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (agent >= 0 && (connect(agent, (void *)&address, sizeof(address)) ||
			   send(agent, &page_fd, sizeof(page_fd), MSG_NOSIGNAL) < 0)) {
		close(agent);
		agent = -1;
	}
}

static void lose_agent(void)
{
	pthread_mutex_lock(&attaching);
	close(agent);
	agent = -1;
	pthread_mutex_unlock(&attaching);
	page->lease_end_ns = page->rank = page->has_paths = 0;
	for (u64 i = 0; i < page->lane_count; i++)
		page->lanes[i].is_steered = false;
}

/* Returns false if it has gone. */
static bool await_agent(int most_ms)
{
	struct pollfd word = {.fd = agent, .events = POLLIN};
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(TURN_FDS * sizeof(int))];
	} rights = {0};
	char bytes[256];
	struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof(bytes)},
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};
	ssize_t size;

	if (poll(&word, 1, most_ms) <= 0)
		return true;
	size = recvmsg(agent, &message, MSG_CMSG_CLOEXEC);
	if (size > 0 && rights.header.cmsg_len == CMSG_LEN(TURN_FDS * sizeof(int)))
		turns_join((const int *)CMSG_DATA(&rights.header));
	return size > 0 || (size < 0 && errno == EAGAIN);
}

static int tick_ms(void)
{
	u64 queue_ns = turns_queue_ns();

	if (!queue_ns)
		return holding_count ? MIN_TICK_MS : IDLE_MS;
	return ccp_max(MIN_TICK_MS, ccp_min(queue_ns / 4 / MS, MAX_TICK_MS));
}

static void *serve(void *unused)
{
	for (u64 tick = 1;; tick++) {
		if (agent < 0 && tick % RETRY_TICKS == 0) {
			pthread_mutex_lock(&attaching);
			connect_agent();
			pthread_mutex_unlock(&attaching);
		}
		if (!await_agent(tick_ms()))
			lose_agent();
		turns_update();
		queues_release();
	}
	return unused;
}

/* Signals stay with the program's own threads. */
static bool start_thread(void)
{
	sigset_t all, own;
	pthread_t thread;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &own);
	error = pthread_create(&thread, NULL, serve, NULL);
	pthread_sigmask(SIG_SETMASK, &own, NULL);
	if (!error)
		pthread_setname_np(thread, "mlcc-verbs");
	return !error;
}

static void detach(void)
{
	turns_after_fork();
	page_close();
	close(agent);
	page_fd = agent = -1;
}

/* A child has no thread. It gets a page of its own if it makes a queue pair. */
static void after_fork(void)
{
	detach();
	queues_after_fork();
	lanes_after_fork();
	pthread_mutex_init(&attaching, NULL);
}

void agent_attach(void)
{
	static bool watches_forks;

	pthread_mutex_lock(&attaching);
	watches_forks = watches_forks || !__register_atfork(NULL, NULL, after_fork, __dso_handle);
	if (!page) {
		bool made = watches_forks && (page_fd = page_open()) >= 0;

		snprintf(address.sun_path, sizeof(address.sun_path), "%s",
			 secure_getenv("MLCC_RDMA_SOCKET") ?: SOCKET);
		if (made)
			connect_agent();
		if (agent >= 0)
			await_agent(ANSWER_MS);
		if (!made || !start_thread())
			detach();
	}
	pthread_mutex_unlock(&attaching);
}

/* An agent that has been late once is not waited for again. */
void agent_await_labels(const struct lane *lanes)
{
	u64 until = now_ns() + LABELS_MS * MS;

	if (lanes->label_count || is_late || lanes >= page->lanes + WAYS * MAX_AWAITED_PEERS)
		return;
	pthread_mutex_lock(&attaching);
	if (page->has_paths)
		send(agent, "", 1, MSG_NOSIGNAL);
	pthread_mutex_unlock(&attaching);
	while (page->has_paths && !lanes->label_count && !(is_late = now_ns() > until))
		poll(NULL, 0, 1);
}
