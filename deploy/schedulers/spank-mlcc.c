// SPDX-License-Identifier: MIT
/*
 * A SPANK plugin that loads MLCC's verbs library into every task of Slurm's. A job that sets
 * MLCC_IGNORE goes without. docs/rdma.md says how to build and install it.
 *
 * Listed after pyxis, it runs inside the task's container. So it names the library only if the task
 * can see it, and otherwise removes the name that a batch script has passed on.
 */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <slurm/spank.h>

#define LIBRARY "/usr/lib/mlcc/verbs.so"
#define MAX_LIST 16384

SPANK_PLUGIN(mlcc, 1)

/* An image that was saved while the library was mounted has an empty file in its place. */
static int is_wanted(spank_t task)
{
	char ignore[2] = "";
	struct stat file;

	if (spank_getenv(task, "MLCC_IGNORE", ignore, sizeof(ignore)) == ESPANK_NOSPACE || *ignore)
		return 0;
	return !access(LIBRARY, R_OK) && !stat(LIBRARY, &file) && file.st_size > 0;
}

/* It returns 0 whatever happens, so that it never fails a task. */
int slurm_spank_task_init(spank_t task, int count, char **arguments)
{
	char own[MAX_LIST] = "", list[sizeof(" " LIBRARY) + MAX_LIST + 1] = "";
	char *rest = own, *end = list, *name;

	if (spank_getenv(task, "LD_PRELOAD", own, sizeof(own)) == ESPANK_NOSPACE)
		return 0;
	if (is_wanted(task))
		end = stpcpy(end, " " LIBRARY);
	while ((name = strsep(&rest, " :")))
		if (*name && strcmp(name, LIBRARY))
			end += sprintf(end, " %s", name);
	if (*list)
		spank_setenv(task, "LD_PRELOAD", list + 1, 1);
	else
		spank_unsetenv(task, "LD_PRELOAD");
	return 0;
}
