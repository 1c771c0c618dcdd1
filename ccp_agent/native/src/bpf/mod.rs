//! The eBPF datapath as a channel: messages come up a ring buffer, and go down into shared memory.

mod load;

use std::{
    collections::HashMap,
    os::fd::{AsRawFd, RawFd},
    sync::mpsc,
};

use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};
use memmap2::{MmapOptions, MmapRaw};

use crate::{
    channel::{self, BATCH, Channel, Result},
    message::{self, Closed, Event},
};
pub use load::unregister;
use load::{Loaded, SharedHead};

// `enum ccp_verdict` in kernel/ccp/messages.h.
const OK: u32 = 0;
const UNKNOWN_PROGRAM: u32 = 3;
const UNKNOWN_FLOW: u32 = 4;
const NO_ROOM: u32 = 5;

unsafe extern "C" {
    fn ccp_bpf_deliver(
        shared: *mut u8,
        mailboxes: *mut u8,
        sid: u32,
        message: *const u8,
        size: usize,
        now_us: u64,
    ) -> u32;
}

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
                Event::Measured(_) => {}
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
            ccp_bpf_deliver(
                self.shared.as_mut_ptr(),
                self.mailboxes.as_mut_ptr(),
                sid,
                message.as_ptr(),
                message.len(),
                monotonic_us(),
            )
        };
        match verdict {
            OK | UNKNOWN_FLOW => Ok(()),
            UNKNOWN_PROGRAM => Err(channel::UNKNOWN_PROGRAM.into()),
            NO_ROOM => Err(channel::NO_ROOM.into()),
            _ => Err(channel::MALFORMED.into()),
        }
    }

    fn counters(&self) -> HashMap<&'static str, u64> {
        // SAFETY: the mapping is page-aligned and begins with this struct.
        let head = unsafe { self.shared.as_ptr().cast::<SharedHead>().read_volatile() };
        HashMap::from([
            ("lost_messages", head.lost_messages),
            ("refused_flows", head.refused_flows),
            ("faults", head.faults),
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
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: a valid pointer, and a clock that always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1_000
}
