//! A kernel module as a channel: ours, or the reference one, which has only the standard messages.
//!
//! The kernel handles a message inside `send`. So if an answer is not waiting when that returns,
//! there is none, and that is how the reference module is recognised.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
};

use libc::{c_int, socklen_t};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType,
    netlink::{self, SocketAddrNetlink},
    sockopt,
};

use crate::{
    c::{Message, ccp_claim_message},
    channel::{self, BATCH, Board, Channel, Result},
    message::{self, Event},
};

const GROUP: c_int = 22;
const RELAY_GROUP: c_int = 23;
const HEADER_SIZE: usize = size_of::<libc::nlmsghdr>();
/// The kernel doubles it. That holds about 40,000 messages.
const RECEIVE_BUFFER: usize = 16 << 20;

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
        reports.listen(GROUP).map_err(failed)?;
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

    fn open_board(&self) -> Result<Box<dyn Board>> {
        let open = || {
            let claims = Socket::new()?;
            claims.listen(RELAY_GROUP)?;
            Ok(ModuleBoard {
                commands: Socket::new()?,
                claims,
            })
        };
        let board =
            open().map_err(|error: io::Error| format!("cannot open a netlink socket: {error}"));
        Ok(Box::new(board?))
    }
}

struct ModuleBoard {
    commands: Socket,
    claims: Socket,
}

impl Board for ModuleBoard {
    fn fd(&self) -> RawFd {
        self.claims.0.as_raw_fd()
    }

    fn take(&mut self) -> Vec<ccp_claim_message> {
        let mut buffer = [0; 64];
        let next = || ccp_claim_message::read(self.claims.receive(&mut buffer).ok()?);
        std::iter::from_fn(next).take(BATCH).collect()
    }

    fn post(&mut self, message: &ccp_claim_message) {
        let _ = self.commands.ask(&message.bytes());
    }
}

struct Socket(OwnedFd);

impl Socket {
    fn new() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let protocol = Some(netlink::USERSOCK);
        let fd = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?;
        net::bind(&fd, &SocketAddrNetlink::new(0, 0))?; // to any free port
        Ok(Self(fd))
    }

    fn listen(&self, group: c_int) -> io::Result<()> {
        sockopt::set_socket_recv_buffer_size_force(&self.0, RECEIVE_BUFFER)?;
        // The module then knows what did not fit, and sends it again.
        self.set_netlink_option(libc::NETLINK_BROADCAST_ERROR, 1)?;
        self.set_netlink_option(libc::NETLINK_ADD_MEMBERSHIP, group)
    }

    fn set_netlink_option(&self, option: c_int, value: c_int) -> io::Result<()> {
        let (fd, size) = (self.0.as_raw_fd(), size_of_val(&value) as socklen_t);
        // SAFETY: `value` is an int of that size.
        match unsafe {
            libc::setsockopt(
                fd,
                libc::SOL_NETLINK,
                option,
                (&raw const value).cast(),
                size,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Sends a CCP message to the kernel. Returns whether it was answered.
    fn ask(&self, message: &[u8]) -> Result<bool> {
        let mut packet = vec![0; HEADER_SIZE];
        packet[..4].copy_from_slice(&((HEADER_SIZE + message.len()) as u32).to_ne_bytes());
        packet[6..8].copy_from_slice(&(libc::NLM_F_ACK as u16).to_ne_bytes());
        packet.extend(message);
        // With no address, a packet goes to the kernel.
        let sent = net::send(&self.0, &packet, SendFlags::empty()).map_err(io::Error::from);
        let mut buffer = [0; 64];
        let answer = sent.and_then(|_| self.receive(&mut buffer));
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
            let (size, _, sender) = net::recvfrom(&self.0, &mut *buffer, RecvFlags::empty())?;
            let sender = sender.and_then(|any| SocketAddrNetlink::try_from(any).ok());
            if sender.is_some_and(|address| address.pid() == 0) {
                return Ok(buffer.get(HEADER_SIZE..size).unwrap_or_default());
            }
        }
    }
}
