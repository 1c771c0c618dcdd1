// SPDX-License-Identifier: MIT
/*
 * Hands the page to the agent, and runs the one thread that makes system calls for this library.
 * The thread lets deferred sends go, finds a new agent, and ends the lease of one that has died.
 *
 * A byte on the socket says "look at the page": from the agent for a new grant, and to it when a
 * lane that has a ceiling starts or stops. ccp_agent/rdma/server.py is the other end.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "libc.h"
#include "queue.h"

#define SOCKET "/run/mlcc/rdma/mlcc.socket"
/*
 * Under a ceiling the thread ticks, so that a post never has to wake it: as often as the least bulk
 * message could leave, within these bounds.
 */
#define MIN_TICK_MS 1
#define MAX_TICK_MS 5
#define IDLE_MS 250
/* For the agent's first word, which brings the job's traffic class. */
#define ANSWER_MS 500
/* Idle ticks between attempts to connect. */
#define RETRY_TICKS 4

struct page *page;

static pthread_mutex_t attaching = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static int page_fd = -1, agent = -1;

u64 now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * MS + now.tv_nsec;
}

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

static void await_agent(int most_ms)
{
	struct pollfd word = {.fd = agent, .events = POLLIN};
	char bytes[256];
	ssize_t size;

	if (poll(&word, 1, most_ms) <= 0)
		return;
	size = recv(agent, bytes, sizeof(bytes), 0);
	if (size > 0 || (size < 0 && errno == EAGAIN))
		return;
	close(agent);
	agent = -1;
	page->lease_end_ns = 0;
	for (u64 i = 0; i < page->lane_count; i++)
		page->lanes[i].rate = 0;
}

/* Returns the highest ceiling. */
static u64 report_changes(bool *was_busy)
{
	bool changed = false;
	u64 highest = 0;

	for (u64 i = 0; i < page->lane_count; i++) {
		u64 rate = page->lanes[i].rate;
		bool busy = page->lanes[i].busy;

		highest = rate > highest ? rate : highest;
		changed |= rate && busy != was_busy[i];
		was_busy[i] = busy;
	}
	if (changed && agent >= 0)
		send(agent, "", 1, MSG_NOSIGNAL);
	return highest;
}

static int tick_ms(u64 rate)
{
	if (!rate)
		return holding_count ? MIN_TICK_MS : IDLE_MS;
	return MAX(MIN_TICK_MS, MIN(BULK_BYTES * 1000 / rate, MAX_TICK_MS));
}

static void *serve(void *unused)
{
	bool was_busy[MAX_LANES] = {0};

	for (u64 tick = 1;; tick++) {
		if (agent < 0 && tick % RETRY_TICKS == 0)
			connect_agent();
		await_agent(tick_ms(report_changes(was_busy)));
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
	if (page)
		munmap(page, sizeof(*page));
	close(page_fd);
	close(agent);
	page = NULL;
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

/* The seals promise the agent that the memory cannot shrink under it. */
static bool make_page(void)
{
	void *memory = MAP_FAILED;

	page_fd = syscall(SYS_memfd_create, "mlcc-verbs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (page_fd >= 0 && !ftruncate(page_fd, sizeof(*page)) &&
	    !fcntl(page_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		memory = mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
	if (memory == MAP_FAILED)
		return false;
	page = memory;
	page->version = PAGE_VERSION;
	return true;
}

/* If anything fails there is no page, and then no queue pair is followed. */
void agent_attach(void)
{
	static bool watches_forks;

	pthread_mutex_lock(&attaching);
	watches_forks = watches_forks || !__register_atfork(NULL, NULL, after_fork, __dso_handle);
	if (!page) {
		bool made = watches_forks && make_page();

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
