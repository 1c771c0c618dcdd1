//! The Python face of kernel/bpf/sensor.bpf.c.

use std::{
    os::{fd::RawFd, unix::fs::MetadataExt},
    sync::Mutex,
};

use libbpf_rs::{
    Btf, Link, MapCore, MapFlags, MapHandle, Object, ObjectBuilder, btf::types::Typedef,
};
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

const FOR_EACH_PACKET: [&str; 2] = ["mlcc_receives", "mlcc_queues"];

#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Sensor {
    _links: Vec<Link>,
    object: Mutex<Object>,
    packet_links: Mutex<Vec<Link>>,
    packets: MapHandle,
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

    /// It does at first. This may wait for the kernel's other CPUs.
    fn see_packets(&self, py: Python<'_>, wanted: bool) -> PyResult<()> {
        let is_chosen = |name: &str| wanted && FOR_EACH_PACKET.contains(&name);
        let attach = || {
            let links = objects::attach(&self.object.lock().unwrap(), is_chosen)?;
            *self.packet_links.lock().unwrap() = links;
            Ok(())
        };
        py.detach(|| objects::explained("sensor", attach))
            .map_err(DatapathError::new_err)
    }

    /// How many it has seen.
    #[getter]
    fn packets(&self) -> u64 {
        let counts = self.packets.lookup_percpu(&[0; 4], MapFlags::ANY);
        let count = |bytes: Vec<u8>| bytes.try_into().map_or(0, u64::from_ne_bytes);
        counts.into_iter().flatten().flatten().map(count).sum()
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
            _links: objects::attach(&object, |name| !FOR_EACH_PACKET.contains(&name))?,
            packet_links: objects::attach(&object, |name| FOR_EACH_PACKET.contains(&name))?.into(),
            packets: MapHandle::try_from(&objects::map(&object, "mlcc_packets"))?,
            ring: Mutex::new(ring),
            visitor: Mutex::new(Visitor::new(&object)?),
            muted: MapHandle::try_from(&objects::map(&object, "mlcc_muted"))?,
            environments: MapHandle::try_from(&objects::map(&object, "mlcc_environs"))?,
            object: Mutex::new(object),
        })
    }
}
