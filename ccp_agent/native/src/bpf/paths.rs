//! The Python face of kernel/bpf/paths.bpf.c.

use std::{
    io,
    net::{IpAddr, Ipv6Addr},
    os::fd::OwnedFd,
    sync::Mutex,
};

use libbpf_rs::{MapCore, MapFlags, MapHandle, Object, ObjectBuilder, libbpf_sys};
use pyo3::prelude::*;

use super::objects;
use crate::{
    DatapathError,
    c::{self, Message},
    clock::monotonic_ns,
};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/paths.bpf.o"));

type Ends = ((IpAddr, u16), (IpAddr, u16));

/// What the programs have seen of a connection. See `struct ccp_route`.
#[pyclass(frozen, get_all, module = "ccp_agent.native")]
pub struct Routed {
    mark: u32,
    outer: Option<Ends>,
    label: u32,
    hops_left: u8,
    was_reset: bool,
}

/// While it lives, it marks the connections that it is given, on the NICs that it is attached to.
#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Marker {
    object: Mutex<Object>,
    links: Mutex<Vec<OwnedFd>>,
    routes: MapHandle,
}

#[pymethods]
impl Marker {
    #[new]
    fn new() -> PyResult<Self> {
        let load = || {
            let object = ObjectBuilder::default().open_memory(OBJECT)?.load()?;
            Ok(Self {
                routes: MapHandle::try_from(&objects::map(&object, "mlcc_routes"))?,
                object: Mutex::new(object),
                links: Mutex::default(),
            })
        };
        objects::explained("programs for paths", load).map_err(DatapathError::new_err)
    }

    /// It needs the tcx hooks of Linux 6.6, which leave the NIC's queues as they are.
    fn attach(&self, nic: i32) -> PyResult<()> {
        let object = self.object.lock().unwrap();
        for (name, hook) in [
            ("mlcc_restores", libbpf_sys::BPF_TCX_INGRESS),
            ("mlcc_moves", libbpf_sys::BPF_TCX_EGRESS),
        ] {
            let link = objects::attach_to_device(objects::program(&object, name), nic, hook);
            let link = link.map_err(|error| DatapathError::new_err(error.to_string()))?;
            self.links.lock().unwrap().push(link);
        }
        Ok(())
    }

    /// The connection gets `mark` in its next silence, or after `patience_s`.
    fn set(&self, ends: Ends, mark: u32, patience_s: f64) -> PyResult<()> {
        let route = c::ccp_route {
            next: mark,
            due_ns: monotonic_ns() + (patience_s * 1e9) as u64,
            ..self.read(ends).unwrap_or_default()
        };
        self.write(ends, route)
    }

    /// A reset of `ends` is noted, and ends the mark of the connection from `own_port`.
    fn set_decoy(&self, ends: Ends, own_port: u16) -> PyResult<()> {
        let route = c::ccp_route {
            is_decoy: 1,
            own_port: own_port.to_be(),
            ..Default::default()
        };
        self.write(ends, route)
    }

    fn get(&self, ends: Ends) -> Option<Routed> {
        let route = self.read(ends)?;
        let end = |words: [u32; 4], port: u16| {
            let bytes: [u8; 16] = c::padded(words.into_iter().flat_map(u32::to_ne_bytes));
            (Ipv6Addr::from(bytes).to_canonical(), u16::from_be(port))
        };
        let outer = route.outer;
        Some(Routed {
            mark: route.next,
            outer: (outer.destination_port != 0).then(|| {
                let source = end(outer.source, outer.source_port);
                (source, end(outer.destination, outer.destination_port))
            }),
            label: route.label,
            hops_left: route.hops_left,
            was_reset: route.was_reset != 0,
        })
    }

    fn forget(&self, ends: Ends) {
        let _ = self.routes.delete(&key(ends));
    }
}

impl Marker {
    fn read(&self, ends: Ends) -> Option<c::ccp_route> {
        c::ccp_route::read(&self.routes.lookup(&key(ends), MapFlags::ANY).ok()??)
    }

    fn write(&self, ends: Ends, route: c::ccp_route) -> PyResult<()> {
        let done = self
            .routes
            .update(&key(ends), &route.bytes(), MapFlags::ANY);
        Ok(done.map_err(io::Error::other)?)
    }
}

/// A `struct ccp_ends`.
fn key((source, destination): Ends) -> Vec<u8> {
    let wide = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let ports = [source.1.to_be_bytes(), destination.1.to_be_bytes()];
    [&wide(source.0), &wide(destination.0), ports.as_flattened()].concat()
}
