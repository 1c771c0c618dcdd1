/* SPDX-License-Identifier: MIT */
/*
 * The functions that a program's C library may lack. They are weak, since this library is loaded
 * into every program, and one symbol that is missing would stop it.
 */
#ifndef MLCC_LIBC_H
#define MLCC_LIBC_H

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

/* Before glibc 2.34 these are in libdl. A program that has libibverbs, or can open it, has that. */
#pragma weak dladdr
#pragma weak dlclose
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlsym

/* And these are in libpthread. */
#pragma weak pthread_create
#pragma weak pthread_mutex_trylock
#pragma weak pthread_setname_np
#pragma weak pthread_sigmask

/* musl before 1.1.24 lacks it. */
#pragma weak secure_getenv

/* glibc's pthread_atfork() is a static wrapper of this. musl has none. */
__attribute__((weak)) int __register_atfork(void (*prepare)(void), void (*parent)(void),
					    void (*child)(void), void *library);
extern void *__dso_handle;

/* If it is not, every call passes through. */
static inline bool libc_is_complete(void)
{
	return pthread_create && __register_atfork;
}

#endif
