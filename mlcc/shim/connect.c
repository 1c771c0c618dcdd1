// SPDX-License-Identifier: MIT
/*
 * Asks the agent for a source port before each TCP connect over IPv4. The port is all that a host
 * can choose of what switches hash, and so it chooses the connection's path.
 *
 * Whatever fails, the connect goes ahead as it would have. ccp_agent/paths/connects.py answers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Before glibc 2.34 it is in libdl, which the program may not have. */
#pragma weak dlsym

#define GROUP 30
#define WAIT_MS 100
/* An agent that has left this much unread, about 16 questions, would not answer in time. */
#define MAX_UNREAD_BYTES 16384

/* The first columns of /proc/net/netlink. */
enum {
	ADDRESS,
	PROTOCOL,
	PORT,
	GROUPS,
	UNREAD,
	COLUMNS
};

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct question {
	unsigned char address[4];
	in_port_t port;
};

struct answer {
	struct question question;
	in_port_t port;
};

static int next_connect(int fd, const struct sockaddr *to, socklen_t size)
{
	static int (*_Atomic next)(int, const struct sockaddr *, socklen_t);

	if (!next && dlsym)
		next = dlsym(RTLD_NEXT, "connect");
	return next ? next(fd, to, size) : syscall(SYS_connect, fd, to, size);
}

static long long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/*
 * The agent's netlink port, or 0. Only a holder of CAP_NET_ADMIN can join a group, so a socket in
 * GROUP is the agent's. This uses no stdio, since a signal handler may call connect().
 */
static unsigned int find_agent(int table, long long deadline_ms)
{
	unsigned int row[COLUMNS] = {0}, column = 0;
	bool in_word = false;
	char text[1024];
	ssize_t size;

	while (now_ms() < deadline_ms && (size = read(table, text, sizeof(text))) > 0) {
		for (const char *c = text; c < text + size; c++) {
			if (*c == '\n') {
				if (row[PROTOCOL] == NETLINK_USERSOCK &&
				    row[GROUPS] == 1U << (GROUP - 1))
					return row[UNREAD] < MAX_UNREAD_BYTES ? row[PORT] : 0;
				memset(row, 0, sizeof(row));
				column = 0;
			} else if (*c == ' ') {
				column += in_word;
			} else if (column < COLUMNS) {
				row[column] *= column == GROUPS ? 16 : 10;
				row[column] += *c <= '9' ? *c - '0' : *c - 'a' + 10;
			}
			in_word = *c > ' ';
		}
	}
	return 0;
}

/* The answer to an earlier question may come first, if this socket has its asker's port. */
static in_port_t await_answer(int fd, unsigned int agent, const struct question *question,
			      long long deadline_ms)
{
	struct pollfd ready = {fd, POLLIN};
	long long left_ms;

	while ((left_ms = deadline_ms - now_ms()) > 0 && poll(&ready, 1, left_ms) > 0) {
		struct sockaddr_nl from;
		socklen_t size = sizeof(from);
		struct answer answer;

		if (recvfrom(fd, &answer, sizeof(answer), 0, (void *)&from, &size) ==
			    sizeof(answer) &&
		    from.nl_pid == agent && !memcmp(&answer.question, question, sizeof(*question)))
			return answer.port;
	}
	return 0;
}

/* 0 if there is no answer. */
static in_port_t ask(const struct question *question)
{
	long long deadline_ms = now_ms() + WAIT_MS;
	int fd = open("/proc/thread-self/net/netlink", O_RDONLY | O_CLOEXEC);
	struct sockaddr_nl agent = {.nl_family = AF_NETLINK};
	in_port_t port = 0;

	if (fd < 0)
		return 0;
	agent.nl_pid = find_agent(fd, deadline_ms);
	close(fd);
	if (!agent.nl_pid)
		return 0;
	fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_USERSOCK);
	if (fd < 0)
		return 0;
	if (!next_connect(fd, (const void *)&agent, sizeof(agent)) &&
	    send(fd, question, sizeof(*question), 0) > 0)
		port = await_answer(fd, agent.nl_pid, question, deadline_ms);
	close(fd);
	return port;
}

static void choose_port(int fd, const union address *to, socklen_t to_size)
{
	struct question question;
	union address own;
	socklen_t size = sizeof(int);
	int protocol;

	if (to_size >= sizeof(to->v4) && to->any.sa_family == AF_INET)
		memcpy(question.address, &to->v4.sin_addr, 4);
	else if (to_size >= sizeof(to->v6) && to->any.sa_family == AF_INET6 &&
		 IN6_IS_ADDR_V4MAPPED(&to->v6.sin6_addr))
		memcpy(question.address, &to->v6.sin6_addr.s6_addr[12], 4);
	else
		return;
	question.port = to->v4.sin_port; /* both families have it in the same place */
	if (question.address[0] == IN_LOOPBACKNET ||
	    getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) || protocol != IPPROTO_TCP)
		return;
	size = sizeof(own);
	if (getsockname(fd, &own.any, &size) || own.v4.sin_port)
		return;
	if ((own.v4.sin_port = ask(&question)))
		bind(fd, &own.any, size);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	const struct sockaddr *to = address.__sockaddr__;
	int before = errno;

	if (to)
		choose_port(fd, (const void *)to, size);
	errno = before;
	return next_connect(fd, to, size);
}
