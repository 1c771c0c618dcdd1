//! What the embedded eBPF objects have in common.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
    ptr,
    sync::{Mutex, Once},
};

use libbpf_rs::{Link, Map, MapCore, Object, PrintLevel, libbpf_sys};

use crate::channel::Result;

/// libbpf's warnings during the latest load, with the verifier's log if it refused a program.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

/// Adds the end of libbpf's warnings to an error of `load`.
pub fn explained<T>(what: &str, load: impl FnOnce() -> libbpf_rs::Result<T>) -> Result<T> {
    static CAPTURE: Once = Once::new();
    CAPTURE.call_once(|| {
        let keep = |_, text: String| WARNINGS.lock().unwrap().push_str(&text);
        libbpf_rs::set_print(Some((PrintLevel::Warn, keep)));
    });
    WARNINGS.lock().unwrap().clear();
    load().map_err(|error| {
        let warnings = WARNINGS.lock().unwrap();
        let lines: Vec<_> = warnings.lines().collect();
        let last = lines[lines.len().saturating_sub(12)..].join("\n");
        format!("the kernel refused the eBPF {what}: {error:#}\n{last}")
    })
}

pub fn map<'a>(object: &'a Object, name: &str) -> Map<'a> {
    let found = object.maps().find(|map| map.name() == name);
    found.expect("the embedded object has this map")
}

/// Its programs run until the links are dropped, or the process ends.
pub fn attach(object: &Object, is_chosen: impl Fn(&str) -> bool) -> libbpf_rs::Result<Vec<Link>> {
    object
        .progs_mut()
        .filter(|program| program.autoload() && is_chosen(&program.name().to_string_lossy()))
        .filter(|program| !program.section().as_encoded_bytes().starts_with(b"iter/"))
        .map(|program| program.attach())
        .collect()
}

/// It is open for as long as the object is.
pub fn program(object: &Object, name: &str) -> RawFd {
    let found = object.progs().find(|program| program.name() == name);
    found
        .expect("the embedded object has this program")
        .as_fd()
        .as_raw_fd()
}

/// To a tcx hook of a device in this thread's namespace, until the result is dropped.
pub fn attach_to_device(program: RawFd, device: i32, hook: u32) -> io::Result<OwnedFd> {
    // SAFETY: the options may be left out, and a descriptor that comes back is ours.
    match unsafe { libbpf_sys::bpf_link_create(program, device, hook, ptr::null()) } {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
        link => Ok(unsafe { OwnedFd::from_raw_fd(link) }),
    }
}
