"""The library that is preloaded asks nothing of a program that an old glibc or musl lacks."""

from guests import sh

from mlcc.shim import following_rdma

IN_EVERY_LIBC = """
    __errno_location __getauxval __stack_chk_fail __stack_chk_guard calloc clock_gettime close
    connect dup3 eventfd_write fcntl free ftruncate getenv malloc memcmp memcpy memset mmap munmap
    poll pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock recvmsg send sigfillset snprintf
    socket strcmp strncmp strtod syscall
"""
"""In musl, and in glibc 2.17's libc.so.6 itself. tests/cluster/test_old_libcs.py runs both."""


def test_it_names_no_library_no_version_and_no_rare_function():
    library = following_rdma({})["LD_PRELOAD"]
    dynamic = sh("readelf", "--dynamic", library)
    assert not [tag for tag in ("NEEDED", "VERNEED", "RELR") if f"({tag})" in dynamic]
    symbols = [line.split() for line in sh("nm", "-D", "--undefined-only", library).splitlines()]
    assert {"close"} <= {name for kind, name in symbols if kind == "U"} <= {*IN_EVERY_LIBC.split()}
