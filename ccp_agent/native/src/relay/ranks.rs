//! The relay's way to RDMA jobs, which obey claims in their own processes.
//!
//! They read a copy of the board that they cannot write. Each job posts its claim in memory of its
//! own, and rings. Nothing that a job does to either can block the relay: the memory is sealed, and
//! the bell is never read.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    sync::{Arc, Mutex},
};

use memmap2::MmapRaw;
use pyo3::{exceptions::PyValueError, prelude::*};
use rustix::{
    event::{EventfdFlags, Timespec, epoll, eventfd},
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create},
};

use super::Table;
use crate::{
    c::{self, Message, ccp_claim_message, ccp_posted_claim, ccp_ranks},
    clock::monotonic_ns,
};

/// A job's claims that come faster than this are dropped, so that it cannot flood the network.
const MIN_INTERVAL_NS: u64 = 10_000;

type Claims = [ccp_posted_claim; c::CCP_MAX_CLAIMS as usize];

struct Memory {
    fd: OwnedFd,
    map: MmapRaw,
}

impl Memory {
    fn new<T>(name: &str, seals: SealFlags) -> io::Result<Self> {
        let fd = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&fd, size_of::<T>() as u64)?;
        let map = MmapRaw::map_raw(&fd)?;
        fcntl_add_seals(
            &fd,
            seals | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL,
        )?;
        Ok(Self { fd, map })
    }
}

struct Door {
    memory: Memory,
    bell: OwnedFd,
    /// Of the job's claim, by its plan as the agent gave it.
    number: u32,
    heard_ns: u64,
}

impl Door {
    fn ranks(&self) -> *mut ccp_ranks {
        self.memory.map.as_mut_ptr().cast()
    }
}

pub struct Doors {
    board: Memory,
    bells: OwnedFd,
    doors: HashMap<u64, Door>,
    opened: u64,
}

impl Doors {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            board: Memory::new::<Claims>("mlcc-board", SealFlags::FUTURE_WRITE)?,
            bells: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            doors: HashMap::new(),
            opened: 0,
        })
    }

    /// Readable when `take` has something.
    pub fn fd(&self) -> RawFd {
        self.bells.as_raw_fd()
    }

    pub fn post(&self, message: &ccp_claim_message) {
        let number = (message.header.sid % c::CCP_MAX_CLAIMS) as usize;
        let posted = ccp_posted_claim {
            claim: message.claim,
            at_ns: monotonic_ns(),
        };
        let claims = self.board.map.as_mut_ptr().cast::<Claims>();
        // SAFETY: the memory holds that array, and the lock of the table makes this its only writer.
        unsafe { (&raw mut (*claims)[number]).write_volatile(posted) };
    }

    /// The latest claim of each job that has rung.
    pub fn take(&mut self) -> Vec<ccp_claim_message> {
        let (mut events, now_ns) = (Vec::with_capacity(64), monotonic_ns());
        let room = rustix::buffer::spare_capacity(&mut events);
        let _ = epoll::wait(&self.bells, room, Some(&Timespec::default()));
        let read = |event: epoll::Event| {
            let door = self.doors.get_mut(&event.data.u64())?;
            (door.number != 0 && now_ns - door.heard_ns >= MIN_INTERVAL_NS).then(|| {
                door.heard_ns = now_ns;
                ccp_claim_message {
                    header: ccp_claim_message::header(c::CCP_MSG_CLAIM, door.number),
                    // SAFETY: the memory cannot shrink, and any bytes are a valid claim.
                    claim: unsafe { (&raw const (*door.ranks()).own.claim).read_volatile() },
                }
            })
        };
        events.into_iter().filter_map(read).collect()
    }

    fn open(&mut self) -> io::Result<u64> {
        let door = Door {
            memory: Memory::new::<ccp_ranks>("mlcc-ranks", SealFlags::empty())?,
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            number: 0,
            heard_ns: 0,
        };
        self.opened += 1;
        let (key, edges) = (self.opened, epoll::EventFlags::IN | epoll::EventFlags::ET);
        epoll::add(
            &self.bells,
            &door.bell,
            epoll::EventData::new_u64(key),
            edges,
        )?;
        self.doors.insert(key, door);
        Ok(key)
    }
}

/// One job's `struct ccp_ranks`, which the relay serves for as long as this lives.
#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Ranks {
    table: Arc<Mutex<Table>>,
    key: u64,
}

impl Ranks {
    pub(super) fn open(table: &Arc<Mutex<Table>>) -> io::Result<Self> {
        let key = table.lock().unwrap().doors.open()?;
        Ok(Self {
            table: Arc::clone(table),
            key,
        })
    }

    fn with_door<T>(&self, act: impl FnOnce(&mut Door) -> T) -> T {
        let doors = &mut self.table.lock().unwrap().doors.doors;
        act(doors.get_mut(&self.key).expect("it is open"))
    }
}

#[pymethods]
impl Ranks {
    /// What each of its processes needs: the board, the memory and the bell.
    fn descriptors(&self) -> [RawFd; 3] {
        let board = self.table.lock().unwrap().doors.board.fd.as_raw_fd();
        self.with_door(|door| [board, door.memory.fd.as_raw_fd(), door.bell.as_raw_fd()])
    }

    /// A plan or a forecast, as a datapath would get it.
    fn deliver(&self, message: &[u8]) -> PyResult<()> {
        let kind = c::ccp_header::read(message).map(|header| header.type_.into());
        // SAFETY: both write integers within the memory, and never read what the job has written.
        let done = self.with_door(|door| unsafe {
            let job = &raw mut (*door.ranks()).job;
            match kind? {
                c::CCP_MSG_PLAN => {
                    let plan = c::ccp_plan_message::read(message)?.plan;
                    door.number = plan.own_claim.into();
                    (&raw mut (*job).plan).write_volatile(plan);
                }
                c::CCP_MSG_FORECAST => {
                    let forecast = c::ccp_forecast_message::read(message)?.forecast;
                    (&raw mut (*job).forecast).write_volatile(forecast);
                    (&raw mut (*job).forecast_version).write_volatile(monotonic_ns() as u32);
                }
                _ => return None,
            }
            Some(())
        });
        done.ok_or_else(|| PyValueError::new_err("it is no plan and no forecast"))
    }

    /// Empties a process's place. The first `count` places are in use.
    fn clear(&self, place: usize, count: u64) {
        // SAFETY: as above.
        self.with_door(|door| unsafe {
            let rank = &raw mut (*door.ranks()).ranks[place % c::CCP_MAX_RANKS as usize];
            rank.write_volatile(c::ccp_rank::default());
            (&raw mut (*door.ranks()).count).write_volatile(count);
        });
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        let doors = &mut self.table.lock().unwrap().doors;
        if let Some(door) = doors.doors.remove(&self.key) {
            let _ = epoll::delete(&doors.bells, &door.bell); // the job may still hold it
        }
    }
}
