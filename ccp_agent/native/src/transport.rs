//! The Python face of a datapath. Every method may be called from any thread.

use std::{
    collections::HashMap,
    os::fd::{BorrowedFd, RawFd},
    sync::Mutex,
    time::{Duration, Instant},
};

use pyo3::{exceptions::PyValueError, prelude::*};
use rustix::event::{PollFd, PollFlags, poll};

use crate::{
    DatapathError, bpf,
    channel::{self, Channel},
    message::{self, Event},
    netlink,
    program::Program,
};

/// How long a wait goes without looking for Ctrl-C or a `close` from another thread.
const WAKE: Duration = Duration::from_millis(100);

#[pyclass(frozen, module = "ccp_agent.native")]
pub struct Transport {
    /// Never held across a wait or a call into Python.
    channel: Mutex<Option<Box<dyn Channel>>>,
}

#[pymethods]
impl Transport {
    /// Loads the eBPF datapath as congestion control `name`, and adopts an earlier one's flows.
    #[staticmethod]
    fn bpf(py: Python, name: &str) -> PyResult<Self> {
        let channel = py.detach(|| bpf::Datapath::load(name));
        Self::over(channel)
    }

    /// Takes over the kernel module's flows in this thread's network namespace.
    #[staticmethod]
    fn netlink() -> PyResult<Self> {
        Self::over(netlink::Module::open())
    }

    /// False for the reference module, which has no leases and no fallback.
    #[getter]
    fn extended(&self) -> PyResult<bool> {
        self.with(|channel| Ok(channel.is_extended()))
    }

    fn fileno(&self) -> PyResult<RawFd> {
        self.with(|channel| Ok(channel.fd()))
    }

    /// Waits up to `timeout` seconds for events, or for good if it is `None`.
    #[pyo3(signature = (timeout = None))]
    fn receive(&self, py: Python, timeout: Option<f64>) -> PyResult<Vec<Event>> {
        let timeout = timeout.map_or(Ok(Duration::MAX), duration)?;
        let start = Instant::now();
        loop {
            let (events, fd) = self.with(|channel| Ok((channel.receive()?, channel.fd())))?;
            let left = timeout.saturating_sub(start.elapsed());
            if !events.is_empty() || left.is_zero() {
                return Ok(events);
            }
            py.detach(|| wait_readable(fd, left.min(WAKE)));
            py.check_signals()?;
        }
    }

    fn install(&self, program: &Program) -> PyResult<()> {
        self.send(0, &program.install_message)
    }

    fn set_program(&self, sid: u32, program: &Program, fields: Vec<(String, u64)>) -> PyResult<()> {
        self.send(sid, &program.start_message(sid, fields)?)
    }

    fn update(&self, sid: u32, program: &Program, fields: Vec<(String, u64)>) -> PyResult<()> {
        self.send(sid, &program.update_message(sid, fields)?)
    }

    /// Sends what one of the `*_message` functions has built. `sid` is the flow's, for a join.
    #[pyo3(signature = (message, sid = 0))]
    fn deliver(&self, message: &[u8], sid: u32) -> PyResult<()> {
        self.send(sid, message)
    }

    /// Hands a flow back to the datapath's own controller.
    fn release(&self, sid: u32) -> PyResult<()> {
        self.send(sid, &message::change_program(sid, 0, Vec::new()))
    }

    /// Keeps the agent in control for `seconds` from now. After that, every flow falls back.
    fn renew_lease(&self, seconds: f64) -> PyResult<()> {
        let micros = duration(seconds)?.as_micros().min(u32::MAX.into());
        match self.extended()? {
            true => self.send(0, &message::lease(micros as u32)),
            false => Ok(()),
        }
    }

    fn counters(&self) -> PyResult<HashMap<&'static str, u64>> {
        self.with(|channel| Ok(channel.counters()))
    }

    /// Ends the lease and lets go of the datapath. Open sockets carry on with the fallback.
    fn close(&self, py: Python) {
        let _ = self.renew_lease(0.0); // failing that, it runs out by itself
        let channel = self.channel.lock().unwrap().take();
        py.detach(|| drop(channel));
    }
}

impl Transport {
    pub fn open_board(&self) -> PyResult<Box<dyn channel::Board>> {
        self.with(|channel| channel.open_board())
    }

    fn over(channel: channel::Result<impl Channel + 'static>) -> PyResult<Self> {
        let channel = Box::new(channel.map_err(DatapathError::new_err)?);
        Ok(Self {
            channel: Mutex::new(Some(channel)),
        })
    }

    fn send(&self, sid: u32, message: &[u8]) -> PyResult<()> {
        self.with(|channel| channel.send(sid, message))
    }

    fn with<T>(&self, work: impl FnOnce(&mut dyn Channel) -> channel::Result<T>) -> PyResult<T> {
        let result = match self.channel.lock().unwrap().as_deref_mut() {
            Some(channel) => work(channel),
            None => Err("the datapath is closed".into()),
        };
        result.map_err(DatapathError::new_err)
    }
}

/// Unregisters the congestion control that a killed agent left. Returns whether there was one.
#[pyfunction]
pub fn unload_bpf(py: Python, name: &str) -> PyResult<bool> {
    py.detach(|| bpf::unregister(name))
        .map_err(DatapathError::new_err)
}

fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// Whatever the outcome, the caller looks again.
fn wait_readable(fd: RawFd, timeout: Duration) {
    // SAFETY: if another thread closes the descriptor meanwhile, the wait only ends early or late.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    let _ = poll(
        &mut [PollFd::new(&fd, PollFlags::IN)],
        timeout.try_into().ok().as_ref(),
    );
}
