//! Acts in another network namespace.

use std::{
    io,
    os::fd::{BorrowedFd, RawFd},
    thread,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Only a thread that then ends goes there. The caller keeps `namespace` open.
pub fn inside<T: Send>(
    namespace: RawFd,
    act: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    thread::scope(|scope| {
        let acting = scope.spawn(|| {
            // SAFETY: it is open until this thread has been joined.
            let namespace = unsafe { BorrowedFd::borrow_raw(namespace) };
            move_into_link_name_space(namespace, Some(LinkNameSpaceType::Network))?;
            act()
        });
        acting.join().expect("it does not panic")
    })
}
