//! A kernel module as a channel: ours, or the reference one, which has only the standard messages.
//!
//! The kernel handles a message inside `send`. So if an answer is not waiting when that returns,
//! there is none, and that is how the reference module is recognised.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
};

use libc::{c_int, sockaddr_nl, socklen_t};

use crate::{
    channel::{self, BATCH, Channel, Result},
    message::{self, Event},
};

const GROUP: c_int = 22;
const HEADER_SIZE: usize = size_of::<libc::nlmsghdr>();
/// The kernel doubles it. That holds about 40,000 messages.
const RECEIVE_BUFFER: c_int = 16 << 20;

pub struct Module {
    /// Apart from `reports`, so that an answer is never lost among them.
    commands: Socket,
    reports: Socket,
    extended: bool,
    overruns: u64,
}

impl Module {
    pub fn open() -> Result<Self> {
        let failed = |error| format!("cannot open a netlink socket: {error}");
        let (commands, reports) = (
            Socket::new().map_err(failed)?,
            Socket::new().map_err(failed)?,
        );
        // Before listening, or our module would take this for a standard agent.
        let extended = commands.ask(&message::attach())?;
        reports.listen().map_err(failed)?;
        Ok(Self {
            commands,
            reports,
            extended,
            overruns: 0,
        })
    }
}

impl Channel for Module {
    fn fd(&self) -> RawFd {
        self.reports.0.as_raw_fd()
    }

    fn is_extended(&self) -> bool {
        self.extended
    }

    fn receive(&mut self) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        let mut buffer = [0; 2048];
        for _ in 0..BATCH {
            match self.reports.receive(&mut buffer) {
                Ok(body) => events.extend(message::parse(body)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => self.overruns += 1,
                Err(error) => return Err(format!("cannot read from the kernel module: {error}")),
            }
        }
        Ok(events)
    }

    fn send(&mut self, _sid: u32, message: &[u8]) -> Result<()> {
        self.commands.ask(message).map(drop)
    }

    fn counters(&self) -> HashMap<&'static str, u64> {
        HashMap::from([("buffer_overruns", self.overruns)])
    }
}

struct Socket(OwnedFd);

impl Socket {
    fn new() -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: no pointers are passed, and the new descriptor has no other owner.
        let socket = Self(unsafe {
            let fd = check(libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_USERSOCK))?;
            OwnedFd::from_raw_fd(fd)
        });
        let any = address();
        let size = size_of_val(&any) as socklen_t;
        // SAFETY: `any` is an address of that size.
        check(unsafe { libc::bind(socket.0.as_raw_fd(), (&raw const any).cast(), size) })?;
        Ok(socket)
    }

    fn listen(&self) -> io::Result<()> {
        self.set(libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, RECEIVE_BUFFER)?;
        // The module then knows what did not fit, and sends it again.
        self.set(libc::SOL_NETLINK, libc::NETLINK_BROADCAST_ERROR, 1)?;
        self.set(libc::SOL_NETLINK, libc::NETLINK_ADD_MEMBERSHIP, GROUP)
    }

    fn set(&self, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
        let (fd, size) = (self.0.as_raw_fd(), size_of_val(&value) as socklen_t);
        // SAFETY: `value` is an int of that size.
        check(unsafe { libc::setsockopt(fd, level, option, (&raw const value).cast(), size) })
            .map(drop)
    }

    /// Sends a CCP message to the kernel. Returns whether it was answered.
    fn ask(&self, message: &[u8]) -> Result<bool> {
        let mut packet = vec![0; HEADER_SIZE];
        packet[..4].copy_from_slice(&((HEADER_SIZE + message.len()) as u32).to_ne_bytes());
        packet[6..8].copy_from_slice(&(libc::NLM_F_ACK as u16).to_ne_bytes());
        packet.extend(message);
        // SAFETY: a live buffer and its length. With no address, a packet goes to the kernel.
        let sent =
            unsafe { libc::send(self.0.as_raw_fd(), packet.as_ptr().cast(), packet.len(), 0) };
        let mut buffer = [0; 64];
        let answer = check(sent as c_int).and_then(|_| self.receive(&mut buffer));
        let error = match answer {
            Ok(body) => body
                .first_chunk()
                .map_or(libc::EINVAL, |code| -c_int::from_ne_bytes(*code)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
        };
        Err(match error {
            0 | libc::ESRCH => return Ok(true), // the flow has just closed
            libc::ENOENT => channel::UNKNOWN_PROGRAM.into(),
            libc::ENOSPC => channel::NO_ROOM.into(),
            libc::EINVAL => channel::MALFORMED.into(),
            libc::EPERM => "the kernel module obeys only CAP_NET_ADMIN; run as root".into(),
            libc::EBUSY => "another agent controls this network namespace".into(),
            libc::ECONNREFUSED => "the kernel module is not loaded; load it with: \
                                   cd kernel && make && sudo ./ccp_kernel_load ipc=0"
                .into(),
            _ => format!(
                "cannot reach the kernel module: {}",
                io::Error::from_raw_os_error(error)
            ),
        })
    }

    /// The body of the kernel's next packet. Any user may write to this socket, and is ignored.
    fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        loop {
            let mut sender = address();
            let mut sender_size = size_of_val(&sender) as socklen_t;
            // SAFETY: live buffers and their lengths.
            let size = check(unsafe {
                let (fd, start) = (self.0.as_raw_fd(), buffer.as_mut_ptr().cast());
                let from = (&raw mut sender).cast();
                libc::recvfrom(fd, start, buffer.len(), 0, from, &mut sender_size) as c_int
            })?;
            if sender.nl_pid == 0 {
                return Ok(buffer.get(HEADER_SIZE..size as usize).unwrap_or_default());
            }
        }
    }
}

fn address() -> sockaddr_nl {
    // SAFETY: all zeros is a valid address: the kernel's, or any free one.
    let mut address: sockaddr_nl = unsafe { std::mem::zeroed() };
    address.nl_family = libc::AF_NETLINK as u16;
    address
}

fn check(result: c_int) -> io::Result<c_int> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}
