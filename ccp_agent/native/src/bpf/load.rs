//! Loads the embedded eBPF object, and takes over from an earlier agent.
//!
//! A socket keeps its congestion control's programs alive, and they keep their maps. So nothing is
//! pinned: a new agent finds the old maps through the old programs and loads its own programs onto
//! them. Old and new sockets then share one board and one ring.

use std::{ops::Range, os::fd::AsFd};

use libbpf_rs::{
    Btf, Link, Map, MapCore, MapFlags, MapHandle, MapType, Object, ObjectBuilder,
    btf::types::Struct,
    query::{MapInfoIter, ProgInfoIter, ProgInfoQueryOptions},
};

use super::objects::{self, explained};
use crate::{c, channel::Result};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/datapath.bpf.o"));
const OPS: &str = "mlcc_ops";
const KEY: [u8; 4] = [0; 4];

// In struct tcp_congestion_ops of kernel/bpf/kernel_types.h.
const NAME: Range<usize> = 4..20;
const MIN_TSO_SEGS: Range<usize> = 24..32;
const TSO_SEGS: Range<usize> = 32..40;

/// A congestion control's name as the kernel holds it.
type Name = [u8; 16];

pub struct Loaded {
    /// Dropping it unregisters the congestion control.
    _link: Link,
    object: Object,
}

impl Loaded {
    pub fn new(name: &str) -> Result<Self> {
        let padded = pad(name)?;
        // Held from before the unregistration, which may drop the last other reference.
        let inherited = find_maps(&padded);
        unregister(name)?;
        explained("datapath", || Self::load(&padded, &inherited))
    }

    pub fn map(&self, name: &str) -> Map<'_> {
        objects::map(&self.object, name)
    }

    fn load(name: &Name, inherited: &[MapHandle]) -> libbpf_rs::Result<Self> {
        let mut open = ObjectBuilder::default().open_memory(OBJECT)?;
        for mut map in open.maps_mut() {
            if let Some(old) = inherited.iter().find(|old| old.name() == map.name()) {
                map.reuse_fd(old.as_fd())?;
            } else if map.name() == OPS {
                let ops = map.initial_value_mut().expect("ops have a value");
                ops[NAME].copy_from_slice(name);
                ops[if has_min_tso_segs()? {
                    TSO_SEGS
                } else {
                    MIN_TSO_SEGS
                }]
                .fill(0);
            }
        }
        let mut object = open.load()?;

        if inherited.is_empty() {
            let shared = objects::map(&object, "mlcc_shared");
            let mut value = identity(name);
            value.resize(shared.value_size() as usize, 0);
            shared.update(&KEY, &value, MapFlags::ANY)?;
        }
        let ops = object.maps_mut().find(|map| map.name() == OPS);
        let _link = ops.expect("the object has ops").attach_struct_ops()?;
        Ok(Self { _link, object })
    }
}

/// Unregisters the congestion control `name` if it is one of ours. Returns whether it was.
pub fn unregister(name: &str) -> Result<bool> {
    let padded = pad(name)?;
    let ours =
        MapInfoIter::default().filter(|info| info.ty == MapType::StructOps && info.name == OPS);
    let mut found = false;
    for ops in ours.filter_map(|info| MapHandle::from_map_id(info.id).ok()) {
        // The value is the kernel's own struct, whose layout varies.
        if value(&ops).windows(16).any(|bytes| bytes == padded) {
            // It fails for one that is unregistered already, and only waits for its last socket.
            found |= ops.delete(&KEY).is_ok();
        }
    }
    Ok(found)
}

/// Kernels with BBRv3 have `tso_segs` instead.
fn has_min_tso_segs() -> libbpf_rs::Result<bool> {
    let btf = Btf::from_vmlinux()?;
    let ops = btf.type_by_name::<Struct>("tcp_congestion_ops");
    Ok(ops.is_some_and(|ops| {
        ops.iter()
            .any(|member| member.name.is_some_and(|name| name == "min_tso_segs"))
    }))
}

/// Loads an object onto the maps of the datapath with this name, as far as it has them too.
pub fn beside_datapath(object: &[u8], name: &Name) -> libbpf_rs::Result<Object> {
    let shared = find_maps(name);
    if shared.is_empty() {
        return Err(std::io::Error::other("no eBPF datapath is loaded").into());
    }
    let mut open = ObjectBuilder::default().open_memory(object)?;
    for mut map in open.maps_mut() {
        if let Some(own) = shared.iter().find(|own| own.name() == map.name()) {
            map.reuse_fd(own.as_fd())?;
        }
    }
    open.load()
}

/// The maps of the datapath with this name and ABI, or none.
fn find_maps(name: &Name) -> Vec<MapHandle> {
    let options = ProgInfoQueryOptions::default().include_map_ids(true);
    let programs = ProgInfoIter::with_query_opts(options).filter(|info| info.name == "mlcc_ack");
    let mut map_sets = programs.filter_map(|info| {
        let maps = info
            .map_ids
            .iter()
            .map(|&id| MapHandle::from_map_id(id).ok());
        maps.collect::<Option<Vec<_>>>()
    });
    let is_ours =
        |map: &MapHandle| map.name() == "mlcc_shared" && value(map).starts_with(&identity(name));
    map_sets
        .find(|maps| maps.iter().any(is_ours))
        .unwrap_or_default()
}

/// The start of `struct ccp_shared`, which is the same in every ABI.
fn identity(name: &Name) -> Vec<u8> {
    [&c::CCP_BPF_ABI.to_ne_bytes()[..], name].concat()
}

fn value(map: &MapHandle) -> Vec<u8> {
    let value = map.lookup(&KEY, MapFlags::ANY);
    value.ok().flatten().unwrap_or_default()
}

pub fn pad(name: &str) -> Result<Name> {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if !(1..=15).contains(&name.len()) || !name.chars().all(plain) {
        return Err(format!(
            "{name:?} cannot name a congestion control; use 1 to 15 letters, digits and underscores"
        ));
    }
    let mut padded = [0; 16];
    padded[..name.len()].copy_from_slice(name.as_bytes());
    Ok(padded)
}
