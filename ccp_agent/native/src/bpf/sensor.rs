//! The Python face of kernel/bpf/sensor.bpf.c.

use std::{
    os::{fd::RawFd, unix::fs::MetadataExt},
    sync::Mutex,
};

use libbpf_rs::{Btf, Link, MapCore, MapFlags, MapHandle, ObjectBuilder, btf::types::Typedef};
use pyo3::prelude::*;

use super::{
    objects,
    ring::Ring,
    visitor::{Change, Facts, Visitor},
};
use crate::{
    DatapathError,
    c::{self, Message},
    channel::BATCH,
    clock::monotonic_ns,
};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sensor.bpf.o"));

#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Sensor {
    _links: Vec<Link>,
    ring: Mutex<Ring<c::ccp_bulk_event>>,
    muted: MapHandle,
    environments: MapHandle,
    visitor: Mutex<Visitor>,
}

#[pymethods]
impl Sensor {
    /// It keeps these `variables` of each program that starts from now on.
    #[new]
    fn new(variables: Vec<String>) -> PyResult<Self> {
        objects::explained("sensor", || Self::load(&variables)).map_err(DatapathError::new_err)
    }

    fn fileno(&self) -> RawFd {
        self.ring.lock().unwrap().fd()
    }

    /// Some of the waiting pairs of a process id and a socket's inode. Never blocks.
    fn receive(&self) -> Vec<(u32, u64)> {
        let events = self.ring.lock().unwrap().take(BATCH);
        events
            .iter()
            .map(|event| (event.pid, event.inode))
            .collect()
    }

    fn mute(&self, pid: u32, seconds: f64) {
        let until_ns = monotonic_ns() + (seconds * 1e9) as u64;
        // Failing that, the agent only hears more.
        let _ = self
            .muted
            .update(&pid.to_ne_bytes(), &until_ns.to_ne_bytes(), MapFlags::ANY);
    }

    /// Makes the changes, by inode, and describes those of the sockets that are still connected.
    fn visit(
        &self,
        py: Python<'_>,
        namespace: Option<RawFd>,
        changes: Vec<(u64, Change)>,
    ) -> PyResult<Vec<Facts>> {
        Ok(py.detach(|| self.visitor.lock().unwrap().visit(namespace, &changes))?)
    }

    /// What it has kept of a process, as in /proc/PID/environ.
    fn environment(&self, pidfd: RawFd) -> Vec<u8> {
        let value = self
            .environments
            .lookup(&pidfd.to_ne_bytes(), MapFlags::ANY);
        let kept = value
            .ok()
            .flatten()
            .and_then(|bytes| c::ccp_environment::read(&bytes));
        kept.map_or(Vec::new(), |kept| kept.text[..kept.size as usize].to_vec())
    }
}

impl Sensor {
    fn load(variables: &[String]) -> libbpf_rs::Result<Self> {
        let pid_namespace = std::fs::metadata("/proc/self/ns/pid")?.ino() as u32;
        let mut open = ObjectBuilder::default().open_memory(OBJECT)?;
        for mut map in open.maps_mut() {
            if map.name().as_encoded_bytes().ends_with(b".rodata") {
                let constants = map.initial_value_mut().expect("constants have a value");
                constants[..4].copy_from_slice(&pid_namespace.to_ne_bytes());
            }
        }
        let traced = Btf::from_vmlinux()?
            .type_by_name::<Typedef>("btf_trace_sock_send_length")
            .is_some();
        let unused = if traced {
            "mlcc_sends"
        } else {
            "mlcc_has_sent"
        };
        for mut program in open.progs_mut().filter(|program| program.name() == unused) {
            program.set_autoload(false);
        }
        let object = open.load()?;
        for variable in variables {
            let start = format!("{variable}=");
            let mut key = c::ccp_variable {
                bits: 8 * start.len() as u32,
                ..Default::default()
            };
            key.text[..start.len()].copy_from_slice(start.as_bytes());
            objects::map(&object, "mlcc_variables").update(&key.bytes(), &[0], MapFlags::ANY)?;
        }

        let ring = Ring::new(&objects::map(&object, "mlcc_bulk"), c::ccp_bulk_event::read)?;
        Ok(Self {
            _links: objects::attach(&object)?,
            ring: Mutex::new(ring),
            visitor: Mutex::new(Visitor::new(&object)?),
            muted: MapHandle::try_from(&objects::map(&object, "mlcc_muted"))?,
            environments: MapHandle::try_from(&objects::map(&object, "mlcc_environs"))?,
        })
    }
}
