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
#include <netinet/in.h>
#include <poll.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define AGENT "\0mlcc-paths"
#define WAIT_MS 100

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct question {
	unsigned char address[4];
	in_port_t port;
};

static int next_connect(int fd, const struct sockaddr *to, socklen_t size)
{
	static int (*_Atomic next)(int, const struct sockaddr *, socklen_t);

	if (!next)
		next = dlsym(RTLD_NEXT, "connect");
	return next(fd, to, size);
}

/* 0 if there is no answer. Anyone could take the agent's address, so only root is asked. */
static in_port_t ask(const struct question *question)
{
	const struct sockaddr_un agent = {AF_UNIX, AGENT};
	struct pollfd answer = {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
				POLLIN};
	struct ucred peer;
	socklen_t size = sizeof(peer);
	in_port_t port = 0;

	if (answer.fd < 0)
		return 0;
	if (!next_connect(answer.fd, (const void *)&agent,
			  offsetof(struct sockaddr_un, sun_path) + sizeof(AGENT) - 1) &&
	    !getsockopt(answer.fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == 0 &&
	    send(answer.fd, question, sizeof(*question), MSG_NOSIGNAL) > 0 &&
	    poll(&answer, 1, WAIT_MS) > 0)
		recv(answer.fd, &port, sizeof(port), 0);
	close(answer.fd);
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
