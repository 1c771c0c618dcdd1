//! The Python face of kernel/bpf/watcher.bpf.c.

use libbpf_rs::Link;
use pyo3::prelude::*;

use super::{load, objects};
use crate::DatapathError;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/watcher.bpf.o"));

/// While it lives, the datapath follows the sockets that `watch_message` has named.
#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Watcher {
    _links: Vec<Link>,
}

#[pymethods]
impl Watcher {
    /// `name` is that of a datapath which is loaded.
    #[new]
    fn new(name: &str) -> PyResult<Self> {
        let name = load::pad(name).map_err(DatapathError::new_err)?;
        let load = || {
            let object = load::beside_datapath(OBJECT, &name)?;
            Ok(Self {
                _links: objects::attach(&object, |_| true)?,
            })
        };
        objects::explained("watcher", load).map_err(DatapathError::new_err)
    }
}
