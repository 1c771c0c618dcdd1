//! The Python face of kernel/bpf/receiver.bpf.c.

use std::{
    io,
    os::fd::{IntoRawFd, RawFd},
    sync::Mutex,
};

use libbpf_rs::{MapCore, MapFlags, MapHandle, Object, libbpf_sys};
use pyo3::prelude::*;

use super::{load, namespaces, objects};
use crate::{
    DatapathError,
    c::{self, Message},
};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/receiver.bpf.o"));

#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Receiver {
    object: Mutex<Object>,
    downloads: MapHandle,
}

#[pymethods]
impl Receiver {
    /// `name` is that of a datapath which is loaded.
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        let name = load::pad(name).map_err(DatapathError::new_err)?;
        let load = || {
            let object = load::beside_datapath(OBJECT, &name)?;
            Ok(Self {
                downloads: MapHandle::try_from(&objects::map(&object, "mlcc_downloads"))?,
                object: Mutex::new(object),
            })
        };
        objects::explained("receiver", load).map_err(DatapathError::new_err)
    }

    /// It sees what leaves by that device of that namespace until the result is closed.
    fn attach(&self, py: Python<'_>, namespace: RawFd, device: i32) -> PyResult<RawFd> {
        let program = objects::program(&self.object.lock().unwrap(), "mlcc_holds");
        let link = || objects::attach_to_device(program, device, libbpf_sys::BPF_TCX_EGRESS);
        py.detach(|| namespaces::inside(namespace, link))
            .map(IntoRawFd::into_raw_fd)
            .map_err(|error| match error.kind() {
                io::ErrorKind::InvalidInput => DatapathError::new_err("the kernel has no tcx"),
                _ => error.into(),
            })
    }

    /// The socket with that cookie follows the plan with that number.
    fn hold(&self, cookie: u64, job: u32) -> PyResult<()> {
        let download = c::ccp_download {
            job,
            ..Default::default()
        };
        let key = cookie.to_ne_bytes();
        let done = self
            .downloads
            .update(&key, &download.bytes(), MapFlags::ANY);
        Ok(done.map_err(io::Error::other)?)
    }

    fn release(&self, cookie: u64) {
        let _ = self.downloads.delete(&cookie.to_ne_bytes());
    }
}
