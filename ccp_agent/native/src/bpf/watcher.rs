//! The Python face of kernel/bpf/watcher.bpf.c.

use std::os::fd::{AsFd, RawFd};

use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, ObjectBuilder};
use pyo3::prelude::*;

use super::{load, objects};
use crate::DatapathError;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/watcher.bpf.o"));

/// While it lives, the sockets that it is given are flows of the datapath that only get followed.
#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Watcher {
    _links: Vec<Link>,
    watched: MapHandle,
}

#[pymethods]
impl Watcher {
    /// `name` is that of a datapath which is loaded.
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        let shared = load::find_maps(&load::pad(name).map_err(DatapathError::new_err)?);
        let load = || {
            let mut open = ObjectBuilder::default().open_memory(OBJECT)?;
            for mut map in open.maps_mut() {
                if let Some(own) = shared.iter().find(|own| own.name() == map.name()) {
                    map.reuse_fd(own.as_fd())?;
                }
            }
            let object = open.load()?;
            Ok(Self {
                _links: objects::attach(&object)?,
                watched: MapHandle::try_from(&objects::map(&object, "mlcc_watched"))?,
            })
        };
        objects::explained("watcher", load).map_err(DatapathError::new_err)
    }

    fn watch(&self, socket: RawFd) -> PyResult<()> {
        let done = self
            .watched
            .update(&socket.to_ne_bytes(), &[0; 4], MapFlags::ANY);
        done.map_err(|error| std::io::Error::other(error).into())
    }
}
