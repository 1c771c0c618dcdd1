// SPDX-License-Identifier: MIT
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "page.h"

struct page *page;

static int page_fd = -1;

u64 now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * MS + now.tv_nsec;
}

/* The seals promise the agent that the memory cannot shrink under it. */
int page_open(void)
{
	void *memory = MAP_FAILED;

	page_fd = syscall(SYS_memfd_create, "mlcc-verbs", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (page_fd >= 0 && !ftruncate(page_fd, sizeof(*page)) &&
	    !fcntl(page_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		memory = mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE, MAP_SHARED, page_fd, 0);
	if (memory == MAP_FAILED)
		return -1;
	page = memory;
	page->version = PAGE_VERSION;
	return page_fd;
}

void page_close(void)
{
	if (page)
		munmap(page, sizeof(*page));
	close(page_fd);
	page = NULL;
	page_fd = -1;
}
