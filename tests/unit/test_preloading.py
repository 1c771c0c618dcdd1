"""The libraries that are preloaded ask nothing of a program that an old glibc or musl lacks."""

import pytest
from guests import sh

from mlcc.shim import choosing_paths, following_rdma

IN_EVERY_LIBC = """
    __errno_location __getauxval __stack_chk_fail __stack_chk_guard bind calloc clock_gettime close
    connect fcntl free ftruncate getenv getsockname getsockopt malloc memcmp memcpy memset mmap
    munmap open poll pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock read recv recvfrom
    send sigfillset snprintf socket strcmp syscall
"""
"""In musl, and in glibc 2.17's libc.so.6 itself. tests/cluster/test_old_libcs.py runs both."""


@pytest.mark.parametrize("preloading", [choosing_paths, following_rdma])
def test_it_names_no_library_no_version_and_no_rare_function(preloading):
    library = preloading({})["LD_PRELOAD"]
    dynamic = sh("readelf", "--dynamic", library)
    assert not [tag for tag in ("NEEDED", "VERNEED", "RELR") if f"({tag})" in dynamic]
    symbols = [line.split() for line in sh("nm", "-D", "--undefined-only", library).splitlines()]
    assert {"close"} <= {name for kind, name in symbols if kind == "U"} <= {*IN_EVERY_LIBC.split()}
