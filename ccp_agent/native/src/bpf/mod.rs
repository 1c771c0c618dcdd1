//! The eBPF datapath as a channel: messages come up a ring buffer, and go down into shared memory.

mod board;
mod load;
mod namespaces;
mod objects;
mod paths;
mod receiver;
mod ring;
mod sensor;
mod visitor;
mod watcher;

use std::{
    collections::HashMap,
    os::fd::{AsRawFd, RawFd},
};

use libbpf_rs::MapCore;
use memmap2::{MmapOptions, MmapRaw};

use crate::{
    c,
    channel::{self, BATCH, Board, Channel, Result},
    clock::monotonic_ns,
    message::{self, Closed, Event},
};
use load::Loaded;
pub use load::unregister;
pub use paths::{Marker, Routed};
pub use receiver::Receiver;
use ring::Ring;
pub use sensor::Sensor;
pub use watcher::Watcher;

pub struct Datapath {
    ring: Ring<Event>,
    shared: MmapRaw,
    mailboxes: MmapRaw,
    /// The flow in each slot. A late update must not reach the slot's next flow.
    flows: HashMap<u16, u32>,
    loaded: Loaded,
}

impl Datapath {
    pub fn load(name: &str) -> Result<Self> {
        let loaded = Loaded::new(name)?;
        let ring = Ring::new(&loaded.map("mlcc_ring"), message::parse)
            .map_err(|error| format!("cannot open the report ring: {error:#}"))?;
        // What an earlier agent left unread is about flows that will be announced again.
        ring.take(1 << 16);

        let mut datapath = Self {
            ring,
            shared: mmap(&loaded.map("mlcc_shared"))?,
            mailboxes: mmap(&loaded.map("mlcc_mailboxes"))?,
            flows: HashMap::new(),
            loaded,
        };
        datapath.send(0, &message::attach())?;
        Ok(datapath)
    }
}

impl Channel for Datapath {
    fn fd(&self) -> RawFd {
        self.ring.fd()
    }

    fn receive(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for event in self.ring.take(BATCH) {
            match &event {
                Event::Created(flow) => {
                    // The slot's last flow closed while the ring was full.
                    let lost = self.flows.insert(flow.sid as u16, flow.sid);
                    events.extend(lost.map(|sid| Event::Closed(Closed { sid })));
                }
                Event::Closed(flow) => drop(self.flows.remove(&(flow.sid as u16))),
                _ => {}
            }
            events.push(event);
        }
        Ok(events)
    }

    fn send(&mut self, sid: u32, message: &[u8]) -> Result<()> {
        if sid != 0 && self.flows.get(&(sid as u16)) != Some(&sid) {
            return Ok(());
        }
        // SAFETY: the maps are those of the same ABI as the C code, and `&mut self` makes this
        // their only writer.
        let verdict = unsafe {
            c::ccp_bpf_deliver(
                self.shared.as_mut_ptr().cast(),
                self.mailboxes.as_mut_ptr().cast(),
                sid,
                message.as_ptr(),
                message.len(),
                monotonic_ns(),
            )
        };
        match verdict {
            c::CCP_OK | c::CCP_UNKNOWN_FLOW => Ok(()),
            c::CCP_UNKNOWN_PROGRAM => Err(channel::UNKNOWN_PROGRAM.into()),
            c::CCP_NO_ROOM => Err(channel::NO_ROOM.into()),
            _ => Err(channel::MALFORMED.into()),
        }
    }

    fn counters(&self) -> HashMap<&'static str, u64> {
        let shared = self.shared.as_ptr().cast::<c::ccp_shared>();
        // SAFETY: the mapping is page-aligned and holds this struct.
        let counters = unsafe { (&raw const (*shared).counters).read_volatile() };
        HashMap::from([
            ("lost_messages", counters.lost_messages),
            ("refused_flows", counters.refused_flows),
            ("faults", counters.faults),
            ("failed_marks", counters.failed_marks),
        ])
    }

    fn open_board(&self) -> Result<Box<dyn Board>> {
        Ok(Box::new(board::SharedBoard::open(&self.loaded)?))
    }
}

fn mmap(map: &impl MapCore) -> Result<MmapRaw> {
    let size = map.value_size().next_multiple_of(8) as usize * map.max_entries() as usize;
    let mapping = MmapOptions::new()
        .len(size)
        .map_raw(map.as_fd().as_raw_fd());
    mapping.map_err(|error| format!("cannot map {:?}: {error}", map.name()))
}
