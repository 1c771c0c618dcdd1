//! The Python face of kernel/bpf/sensor.bpf.c.

use std::{
    os::{fd::RawFd, unix::fs::MetadataExt},
    sync::{Mutex, mpsc},
};

use libbpf_rs::{
    Btf, Link, MapCore, MapFlags, MapHandle, ObjectBuilder, RingBuffer, RingBufferBuilder,
    btf::types::Typedef,
};
use pyo3::prelude::*;

use super::{monotonic_us, objects};
use crate::{
    DatapathError,
    c::{self, Message},
    channel::BATCH,
};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sensor.bpf.o"));

#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Sensor {
    _links: Vec<Link>,
    ring: Mutex<(RingBuffer<'static>, mpsc::Receiver<c::ccp_bulk_event>)>,
    muted: MapHandle,
    environments: MapHandle,
}

#[pymethods]
impl Sensor {
    /// It keeps these `variables` of each program that starts from now on.
    #[new]
    fn new(variables: Vec<String>) -> PyResult<Self> {
        objects::explained("sensor", || Self::load(&variables)).map_err(DatapathError::new_err)
    }

    fn fileno(&self) -> RawFd {
        self.ring.lock().unwrap().0.epoll_fd()
    }

    /// Some of the waiting pairs of a process id and a socket's inode. Never blocks.
    fn receive(&self) -> Vec<(u32, u64)> {
        let (ring, events) = &*self.ring.lock().unwrap();
        ring.consume_raw_n(BATCH);
        events
            .try_iter()
            .map(|event| (event.pid, event.inode))
            .collect()
    }

    fn mute(&self, pid: u32, seconds: f64) {
        let until_ns = (monotonic_us() + (seconds * 1e6) as u64) * 1000;
        // Failing that, the agent only hears more.
        let _ = self
            .muted
            .update(&pid.to_ne_bytes(), &until_ns.to_ne_bytes(), MapFlags::ANY);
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

        let (sender, events) = mpsc::channel();
        let ring_map = objects::map(&object, "mlcc_bulk");
        let mut builder = RingBufferBuilder::new();
        builder.add(&ring_map, move |bytes| {
            let _ = c::ccp_bulk_event::read(bytes).map(|event| sender.send(event));
            0
        })?;
        let ring = builder.build()?;
        Ok(Self {
            _links: objects::attach(&object)?,
            ring: Mutex::new((ring, events)),
            muted: MapHandle::try_from(&objects::map(&object, "mlcc_muted"))?,
            environments: MapHandle::try_from(&objects::map(&object, "mlcc_environs"))?,
        })
    }
}
