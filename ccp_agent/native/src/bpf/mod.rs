//! The eBPF datapath as a channel: messages come up a ring buffer, and go down into shared memory.

mod labels;
mod load;
mod objects;
mod sensor;
mod watcher;

use std::{
    collections::HashMap,
    os::fd::{AsRawFd, RawFd},
    sync::mpsc,
};

use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use memmap2::{MmapOptions, MmapRaw};
use rustix::time::{ClockId, clock_gettime};

use crate::{
    c,
    channel::{self, BATCH, Channel, Result},
    message::{self, Closed, Event},
};
pub use labels::Labels;
use load::Loaded;
pub use load::unregister;
pub use sensor::Sensor;
pub use watcher::Watcher;

pub struct Datapath {
    ring: RingBuffer<'static>,
    parsed: mpsc::Receiver<Event>,
    shared: MmapRaw,
    mailboxes: MmapRaw,
    /// The flow in each slot. A late update must not reach the slot's next flow.
    flows: HashMap<u16, u32>,
    _loaded: Loaded,
}

impl Datapath {
    pub fn load(name: &str) -> Result<Self> {
        let loaded = Loaded::new(name)?;
        let (sender, parsed) = mpsc::channel();
        let on_message = move |bytes: &[u8]| {
            if let Some(event) = message::parse(bytes) {
                let _ = sender.send(event);
            }
            0
        };
        let ring_map = loaded.map("mlcc_ring");
        let mut builder = RingBufferBuilder::new();
        let added = builder.add(&ring_map, on_message).map(drop);
        let ring = added.and_then(|()| builder.build());
        let ring = ring.map_err(|error| format!("cannot open the report ring: {error:#}"))?;

        // What an earlier agent left unread is about flows that will be announced again.
        ring.consume_raw_n(1 << 16);
        parsed.try_iter().for_each(drop);

        let mut datapath = Self {
            ring,
            parsed,
            shared: mmap(&loaded.map("mlcc_shared"))?,
            mailboxes: mmap(&loaded.map("mlcc_mailboxes"))?,
            flows: HashMap::new(),
            _loaded: loaded,
        };
        datapath.send(0, &message::attach())?;
        Ok(datapath)
    }
}

impl Channel for Datapath {
    fn fd(&self) -> RawFd {
        self.ring.epoll_fd()
    }

    fn receive(&mut self) -> Result<Vec<Event>> {
        let count = self.ring.consume_raw_n(BATCH);
        if count < 0 {
            let error = std::io::Error::from_raw_os_error(-count);
            return Err(format!("cannot read the report ring: {error}"));
        }
        let mut events = Vec::new();
        for event in self.parsed.try_iter() {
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
                monotonic_us(),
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
}

fn mmap(map: &impl MapCore) -> Result<MmapRaw> {
    let size = map.value_size().next_multiple_of(8) as usize * map.max_entries() as usize;
    let mapping = MmapOptions::new()
        .len(size)
        .map_raw(map.as_fd().as_raw_fd());
    mapping.map_err(|error| format!("cannot map {:?}: {error}", map.name()))
}

fn monotonic_us() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1_000
}
