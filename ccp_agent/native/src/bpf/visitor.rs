//! Reads and changes other processes' sockets, through the iterator of kernel/bpf/sensor.bpf.c.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv6Addr},
    os::fd::RawFd,
};

use libbpf_rs::{Iter, Link, MapCore, MapFlags, MapHandle, Object};
use pyo3::prelude::*;

use super::{namespaces, objects};
use crate::c::{self, Message};

/// Any object with these attributes.
#[derive(FromPyObject)]
pub struct Change {
    old_control: String,
    new_control: String,
    old_marks: Vec<u8>,
    new_mark: u8,
}

type Endpoint = (IpAddr, u16);

/// As `ccp_agent.discovery.Facts`, after the socket's inode.
pub type Facts = (u64, u64, (Endpoint, Endpoint), (u32, u32), String, u32, u64);

pub struct Visitor {
    link: Link,
    asked: MapHandle,
}

impl Visitor {
    pub fn new(sensor: &Object) -> libbpf_rs::Result<Self> {
        let program = sensor.progs_mut().find(|own| own.name() == "mlcc_visits");
        Ok(Self {
            link: program.expect("the sensor has an iterator").attach()?,
            asked: MapHandle::try_from(&objects::map(sensor, "mlcc_asked"))?,
        })
    }

    /// `namespace` is a descriptor of the sockets' own, unless that is the agent's.
    pub fn visit(
        &mut self,
        namespace: Option<RawFd>,
        changes: &[(u64, Change)],
    ) -> io::Result<Vec<Facts>> {
        let mut bytes = Vec::new();
        for some in changes.chunks(c::CCP_ASKED_SOCKETS as usize) {
            let done = self.pass(namespace, some, &mut bytes);
            for (inode, _) in some {
                let _ = self.asked.delete(&inode.to_ne_bytes());
            }
            done?;
        }
        let records = bytes.chunks(size_of::<c::ccp_socket_facts>());
        Ok(records
            .filter_map(c::ccp_socket_facts::read)
            .map(facts)
            .collect())
    }

    fn pass(
        &self,
        namespace: Option<RawFd>,
        changes: &[(u64, Change)],
        output: &mut Vec<u8>,
    ) -> io::Result<usize> {
        for (inode, change) in changes {
            let change = c::ccp_socket_change {
                old_control: c::padded(change.old_control.bytes()),
                new_control: c::padded(change.new_control.bytes()),
                old_marks: change.old_marks.iter().fold(0, |all, mark| all | 1 << mark),
                new_mark: change.new_mark.into(),
                unused: 0,
            };
            self.asked
                .update(&inode.to_ne_bytes(), &change.bytes(), MapFlags::ANY)
                .map_err(io::Error::other)?;
        }
        let open = || Iter::new(&self.link).map_err(io::Error::other);
        let mut iterator = match namespace {
            None => open(),
            // An iterator stays in the namespace in which it was opened.
            Some(namespace) => namespaces::inside(namespace, open),
        }?;
        loop {
            match iterator.read_to_end(output) {
                // The kernel pauses after a million sockets with no output.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return done,
            }
        }
    }
}

fn facts(raw: c::ccp_socket_facts) -> Facts {
    let endpoint = |words: [u32; 4], port| {
        let bytes: [u8; 16] = c::padded(words.into_iter().flat_map(u32::to_ne_bytes));
        (Ipv6Addr::from(bytes).to_canonical(), u16::from_be(port))
    };
    let control = String::from_utf8_lossy(&raw.control);
    (
        raw.inode,
        raw.cookie,
        (
            endpoint(raw.local, raw.local_port),
            endpoint(raw.remote, raw.remote_port),
        ),
        (raw.routed_device, raw.last_device),
        control.trim_end_matches('\0').into(),
        raw.mark,
        raw.bytes_acked,
    )
}
