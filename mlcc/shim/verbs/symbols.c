// SPDX-License-Identifier: MIT
/*
 * The functions that this library, preloaded, defines in place of those of libibverbs. A program
 * that links libibverbs finds them first. One that opens it, as NCCL does, gets them from dlvsym().
 *
 * It does not link libibverbs itself, so it can be loaded into every process, with or without that.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <string.h>

#include "device.h"
#include "libc.h"

#define PUBLIC __attribute__((visibility("default")))
#define VERSION "IBVERBS_1.1"
#define MLX5_VERSION "MLX5_1.3"
#define CALLER __builtin_return_address(0)
#define REAL(name) ((typeof(name) *)find(#name, CALLER))

/* musl has no versions, and no dlvsym(). */
static void *any_version(void *handle, const char *name, const char *version)
{
	return dlsym(handle, name);
}

static void *(*next_dlvsym(void))(void *, const char *, const char *)
{
	static void *(*_Atomic next)(void *, const char *, const char *);

	if (!next)
		next = dlsym(RTLD_NEXT, "dlvsym") ?: (void *)any_version;
	return next;
}

/* It tells this library, and any other copy of it, from libibverbs. */
PUBLIC const char mlcc_verbs;

static void *find_in(const char *file, const char *name)
{
	void *handle = file ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
	void *found = handle && !dlsym(handle, "mlcc_verbs") ? dlsym(handle, name) : NULL;

	if (handle)
		dlclose(handle);
	return found;
}

/*
 * What the caller would have got: from the global scope, or else from what it depends on, as for a
 * plugin. None of these calls is frequent, so nothing is remembered.
 */
static void *find(const char *name, const void *caller)
{
	void *found = dlsym(RTLD_NEXT, name);
	int before = errno;
	Dl_info info;

	if (!found && caller && dladdr(caller, &info))
		found = find_in(info.dli_fname, name);
	found = found ?: find_in("libibverbs.so.1", name) ?: find_in("libmlx5.so.1", name);
	dlerror();
	errno = before;
	return found;
}

/* Whether that function's library has it in the version whose structs are compiled in here. */
static bool is_known(const void *function, const char *name)
{
	Dl_info info;
	void *handle =
		dladdr(function, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
	bool known = handle && next_dlvsym()(handle, name, VERSION) == function;

	if (handle)
		dlclose(handle);
	dlerror();
	return known;
}

PUBLIC struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	typeof(ibv_open_device) *open = REAL(ibv_open_device);
	struct library library = {REAL(ibv_query_gid), REAL(ibv_qp_to_qp_ex)};
	struct ibv_context *context = open(device);

	if (context && libc_is_complete() && library.query_gid && is_known(open, "ibv_open_device"))
		device_wrap(context, &library);
	return context;
}

PUBLIC int ibv_close_device(struct ibv_context *context)
{
	device_unwrap(context);
	return REAL(ibv_close_device)(context);
}

PUBLIC struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp *qp = REAL(ibv_create_qp)(pd, attr);

	if (qp)
		device_add_qp(qp, &attr->cap, attr->sq_sig_all);
	return qp;
}

/* NCCL calls it under NCCL_IB_OOO_RQ. Requests of mlx5's own would pass the count by. */
PUBLIC struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr,
				       struct mlx5dv_qp_init_attr *own)
{
	struct ibv_qp *qp = REAL(mlx5dv_create_qp)(context, attr, own);

	if (qp && !(own && own->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS))
		device_add_qp_ex(qp, attr);
	return qp;
}

PUBLIC int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return device_modify_qp(qp, attr, mask, REAL(ibv_modify_qp));
}

PUBLIC int ibv_destroy_qp(struct ibv_qp *qp)
{
	return device_destroy_qp(qp, REAL(ibv_destroy_qp));
}

static __attribute__((noinline)) void *stand_in(void *handle, const char *name, const char *version)
{
	static const struct {
		const char *name;
		void *function;
	} ours[] = {
		{"ibv_open_device", ibv_open_device}, {"ibv_close_device", ibv_close_device},
		{"ibv_create_qp", ibv_create_qp},     {"ibv_modify_qp", ibv_modify_qp},
		{"ibv_destroy_qp", ibv_destroy_qp},   {"mlx5dv_create_qp", mlx5dv_create_qp},
	};

	if (handle == RTLD_NEXT || handle == RTLD_DEFAULT ||
	    strcmp(version, strncmp(name, "mlx5", 4) ? VERSION : MLX5_VERSION))
		return NULL;
	for (size_t i = 0; i < sizeof(ours) / sizeof(*ours); i++) {
		void *real = strcmp(name, ours[i].name) ? NULL : find(name, NULL);

		if (real && real == next_dlvsym()(handle, name, version))
			return ours[i].function;
	}
	return NULL;
}

/* RTLD_NEXT goes by the return address, so the real one must be reached by a jump: hence -O2. */
PUBLIC void *dlvsym(void *restrict handle, const char *restrict name, const char *restrict version)
{
	void *ours;

	if (!dlsym) /* only a module that the C library has loaded for itself has libdl */
		return NULL;
	ours = stand_in(handle, name, version);
	return ours ?: next_dlvsym()(handle, name, version);
}
