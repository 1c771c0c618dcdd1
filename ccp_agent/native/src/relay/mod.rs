//! The relay: a thread that carries claims between this host's board and its rivals'.
//!
//! ```text
//! a claim of this host's job  --> sealed, and sent to the voice's listeners
//! a datagram                  --> opened, posted on the board, and passed on to further listeners
//! ```
//!
//! Every claim is also posted for RDMA jobs; see ranks.rs.
//!
//! It never runs Python, and never waits for the agent.

mod datagram;
mod ranks;

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Duration,
};

use pyo3::prelude::*;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use crate::{
    c::{self, Message, ccp_claim_message},
    channel::{BATCH, Board},
    clock::monotonic_ns,
    transport::Transport,
};
use datagram::{Claim, Datagram, Key};
use ranks::Doors;
pub use ranks::Ranks;

/// A voice with no claim to make speaks this often, so that its listeners know that it can.
const HEARTBEAT: Duration = Duration::from_millis(100);

/// Sequence numbers are kept of this many keys that are no longer in use, in case they come back.
const RETIRED_KEYS: usize = 4096;

/// The thread's time slice. From Linux 6.12 on, a short one lets it run as soon as it wakes.
const SLICE_NS: u64 = 100_000;

/// Any object with these attributes.
#[derive(FromPyObject)]
struct Voice {
    id: u64,
    key: Key,
    /// Of its claim on this host's board.
    number: u32,
    is_own: bool,
    listeners: Vec<(IpAddr, u16)>,
}

struct Table {
    doors: Doors,
    voices: HashMap<u64, Voice>,
    own: HashMap<u32, u64>,
    /// By key: the latest sequence number, and when it was heard.
    latest: HashMap<Key, (u64, u64)>,
    refused: u64,
}

#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Relay {
    table: Arc<Mutex<Table>>,
    stop: Arc<OwnedFd>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[pymethods]
impl Relay {
    /// It takes over `socket`, the descriptor of a bound UDP socket.
    #[new]
    fn new(transport: &Transport, socket: RawFd) -> PyResult<Self> {
        // SAFETY: the caller has given the descriptor up.
        let socket = unsafe { UdpSocket::from_raw_fd(socket) };
        socket.set_nonblocking(true)?;
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from)?);
        let table = Arc::new(Mutex::new(Table {
            doors: Doors::new()?,
            voices: HashMap::new(),
            own: HashMap::new(),
            latest: HashMap::new(),
            refused: 0,
        }));
        let worker = Worker {
            board: transport.open_board()?,
            is_ipv6: socket.local_addr()?.is_ipv6(),
            socket,
            table: Arc::clone(&table),
            stop: Arc::clone(&stop),
        };
        let thread = thread::Builder::new().name("mlcc-relay".into());
        Ok(Self {
            table,
            stop,
            thread: Mutex::new(Some(thread.spawn(|| worker.run())?)),
        })
    }

    fn open_ranks(&self) -> PyResult<Ranks> {
        Ok(Ranks::open(&self.table)?)
    }

    /// In place of those before.
    fn set_voices(&self, voices: Vec<Voice>) {
        let table = &mut *self.table.lock().unwrap();
        let known = std::mem::take(&mut table.voices);
        if table.latest.len() > RETIRED_KEYS {
            table
                .latest
                .retain(|key, _| voices.iter().any(|voice| voice.key == *key));
        }
        table.own.clear();
        for voice in voices {
            if voice.is_own {
                table.own.insert(voice.number, voice.id);
            } else if known
                .get(&voice.id)
                .is_none_or(|old| old.is_own || old.key != voice.key)
            {
                table.latest.entry(voice.key).or_default().1 = monotonic_ns();
            }
            table.voices.insert(voice.id, voice);
        }
    }

    /// By id, for how many seconds each voice of another host has not been heard, and whether it
    /// ever was.
    fn silences(&self) -> HashMap<u64, (f64, bool)> {
        let (table, now_ns) = (self.table.lock().unwrap(), monotonic_ns());
        let silence = |voice: &Voice| {
            let (sequence, at_ns) = table.latest[&voice.key];
            (now_ns.saturating_sub(at_ns) as f64 / 1e9, sequence > 0)
        };
        let others = table.voices.values().filter(|voice| !voice.is_own);
        others.map(|voice| (voice.id, silence(voice))).collect()
    }

    /// Datagrams that were not sealed with a key in use, or were no newer than one before.
    #[getter]
    fn refused(&self) -> u64 {
        self.table.lock().unwrap().refused
    }

    fn close(&self, py: Python) {
        let _ = rustix::io::write(&*self.stop, &1u64.to_ne_bytes());
        let thread = self.thread.lock().unwrap().take();
        py.detach(|| thread.map(JoinHandle::join));
    }
}

struct Worker {
    board: Box<dyn Board>,
    socket: UdpSocket,
    is_ipv6: bool,
    table: Arc<Mutex<Table>>,
    stop: Arc<OwnedFd>,
}

impl Worker {
    fn run(mut self) {
        ask_for_short_slices();
        let (table, mut beat_ns) = (Arc::clone(&self.table), 0);
        let fds = [self.board.fd(), table.lock().unwrap().doors.fd()];
        // SAFETY: the board and the table outlive the loop.
        let [board, bells] = fds.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
        loop {
            let mut sources = [
                PollFd::new(&*self.stop, PollFlags::IN),
                PollFd::new(&board, PollFlags::IN),
                PollFd::new(&bells, PollFlags::IN),
                PollFd::new(&self.socket, PollFlags::IN),
            ];
            let _ = poll(&mut sources, HEARTBEAT.try_into().ok().as_ref());
            let [stops, has_claims, has_rung, has_datagrams] =
                sources.map(|fd| !fd.revents().is_empty());
            if stops {
                return;
            }
            let table = &mut *table.lock().unwrap();
            let mut claims = if has_rung {
                table.doors.take()
            } else {
                Vec::new()
            };
            claims.iter().for_each(|message| self.board.post(message));
            if has_claims {
                claims.extend(self.board.take());
            }
            for message in claims {
                table.doors.post(&message);
                if let Some(&id) = table.own.get(&message.header.sid) {
                    self.speak(table, id, Some(c::padded(message.claim.bytes())));
                }
            }
            if has_datagrams {
                self.listen(table);
            }
            if monotonic_ns() >= beat_ns {
                beat_ns = monotonic_ns() + HEARTBEAT.as_nanos() as u64;
                for id in table.own.values().copied().collect::<Vec<_>>() {
                    self.speak(table, id, None);
                }
            }
        }
    }

    fn speak(&self, table: &mut Table, id: u64, claim: Option<Claim>) {
        let voice = &table.voices[&id];
        let datagram = Datagram {
            voice: id,
            sequence: monotonic_ns(),
            claim,
        };
        self.send(voice, &datagram.seal(&voice.key));
    }

    fn listen(&mut self, table: &mut Table) {
        let mut buffer = [0; datagram::SIZE + 1];
        for _ in 0..BATCH {
            let Ok(size) = self.socket.recv(&mut buffer) else {
                return;
            };
            let bytes = &buffer[..size];
            let key_of = |id| Some(table.voices.get(&id).filter(|voice| !voice.is_own)?.key);
            let fresh = Datagram::open(bytes, key_of)
                .map(|datagram| (datagram, &table.voices[&datagram.voice]))
                .filter(|(datagram, voice)| datagram.sequence > table.latest[&voice.key].0);
            let Some((datagram, voice)) = fresh else {
                table.refused += 1;
                continue;
            };
            table
                .latest
                .insert(voice.key, (datagram.sequence, monotonic_ns()));
            if let Some(claim) = datagram.claim.and_then(|bytes| c::ccp_claim::read(&bytes)) {
                let header = ccp_claim_message::header(c::CCP_MSG_CLAIM, voice.number);
                self.board.post(&ccp_claim_message { header, claim });
                table.doors.post(&ccp_claim_message { header, claim });
            }
            self.send(voice, bytes);
        }
    }

    /// A listener that gets nothing says so to the switch.
    fn send(&self, voice: &Voice, bytes: &[u8]) {
        for &(address, port) in &voice.listeners {
            let address = match address {
                IpAddr::V4(address) if self.is_ipv6 => address.to_ipv6_mapped().into(),
                _ => address,
            };
            let _ = self.socket.send_to(bytes, SocketAddr::new(address, port));
        }
    }
}

/// It needs no privilege, and older kernels ignore it.
fn ask_for_short_slices() {
    // SAFETY: the struct is all integers, and the kernel reads no more of it than its `size`.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        attributes.sched_runtime = SLICE_NS;
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}
