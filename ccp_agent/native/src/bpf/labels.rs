//! The Python face of kernel/bpf/labels.bpf.c.

use std::{
    io,
    ptr::{NonNull, null},
};

use libbpf_rs::{
    AsRawLibbpf, Link, MapCore, MapFlags, MapHandle, ObjectBuilder, ProgramAttachType, libbpf_sys,
};
use pyo3::prelude::*;

use super::objects;
use crate::{
    DatapathError,
    c::{self, Message},
    clock::monotonic_ns,
};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/labels.bpf.o"));

/// While it lives, it sets the flow labels of the sockets that it is given, on one NIC.
#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Labels {
    _link: Link,
    labels: MapHandle,
}

#[pymethods]
impl Labels {
    /// It needs the tcx hook of Linux 6.6, which leaves the NIC's queues as they are.
    #[new]
    fn new(nic: i32) -> PyResult<Self> {
        let load = || {
            let mut open = ObjectBuilder::default().open_memory(OBJECT)?;
            for mut program in open.progs_mut() {
                program.set_attach_type(ProgramAttachType::TcxEgress);
            }
            let object = open.load()?;
            let program = object.progs().next().expect("the object has a program");
            let raw = program.as_libbpf_object().as_ptr();
            // SAFETY: the program is loaded, and the link that comes back is ours to own.
            let link = unsafe {
                let link = libbpf_sys::bpf_program__attach_tcx(raw, nic, null());
                Link::from_ptr(NonNull::new(link).ok_or_else(io::Error::last_os_error)?)
            };
            Ok(Self {
                _link: link,
                labels: MapHandle::try_from(&objects::map(&object, "mlcc_labels"))?,
            })
        };
        objects::explained("program for flow labels", load).map_err(DatapathError::new_err)
    }

    /// The socket goes from `current` to `next` in its first silence, or after `patience_s`.
    fn set(&self, cookie: u64, current: u32, next: u32, patience_s: f64) -> PyResult<()> {
        let due_ns = monotonic_ns() + (patience_s * 1e9) as u64;
        let label = c::ccp_label {
            current,
            next,
            due_ns,
        };
        let done = self
            .labels
            .update(&cookie.to_ne_bytes(), &label.bytes(), MapFlags::ANY);
        done.map_err(|error| io::Error::other(error).into())
    }
}
