/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Attaches functions to tracepoints that the kernel does not export to modules. */
#ifndef CCP_PROBES_H
#define CCP_PROBES_H

#include <linux/string.h>
#include <linux/tracepoint.h>

struct ccp_probe {
	const char *name;
	void *function;
	struct tracepoint *tracepoint; /* while it is attached */
};

static void ccp_attach_if_named(struct tracepoint *tracepoint, void *data)
{
	struct ccp_probe *probe = data;

	if (!strcmp(tracepoint->name, probe->name) &&
	    !tracepoint_probe_register(tracepoint, probe->function, NULL))
		probe->tracepoint = tracepoint;
}

static int ccp_attach_probes(struct ccp_probe *probes, size_t count)
{
	size_t i;

	for (i = 0; i < count; i++) {
		for_each_kernel_tracepoint(ccp_attach_if_named, &probes[i]);
		if (!probes[i].tracepoint)
			return -EOPNOTSUPP;
	}
	return 0;
}

/* In reverse order. No function runs once this has returned. */
static void ccp_detach_probes(struct ccp_probe *probes, size_t count)
{
	while (count--)
		if (probes[count].tracepoint)
			tracepoint_probe_unregister(probes[count].tracepoint,
						    probes[count].function, NULL);
	tracepoint_synchronize_unregister();
}

#endif
