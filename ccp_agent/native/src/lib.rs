//! `ccp_agent.native`: portus's compiler and message formats, and the way to a datapath.
//!
//! Portus's own run loop is not used. It owns its thread, panics on short messages, and cannot send
//! 64-bit values or take updates from another thread. Here Python pulls events when it likes.

mod bpf;
mod c;
mod channel;
mod clock;
mod jobs;
mod message;
mod netlink;
mod program;
mod relay;
mod syntax;
mod transport;

use pyo3::{create_exception, exceptions::PyException, exceptions::PyValueError, prelude::*};

create_exception!(
    ccp_agent,
    ProgramError,
    PyValueError,
    "A datapath program does not compile, or lacks a field that was named."
);
create_exception!(
    ccp_agent,
    DatapathError,
    PyException,
    "The datapath cannot be loaded or reached."
);

#[pymodule]
mod _binding {
    #[pymodule_export]
    use super::{
        DatapathError, ProgramError,
        bpf::{Marker, Receiver, Routed, Sensor, Watcher},
        jobs::{
            BurstStarted, Outlasted, Progressed, forecast_message, grant_message, join_message,
            plan_message, watch_message,
        },
        message::{Closed, Created, Measured},
        program::Program,
        relay::{Ranks, Relay},
        transport::{Transport, unload_bpf},
    };

    #[pymodule_export]
    const MAX_JOBS: u32 = super::c::CCP_MAX_JOBS;
    #[pymodule_export]
    const FORECAST_BURSTS: u32 = super::c::CCP_FORECAST_BURSTS;
    #[pymodule_export]
    const MAX_RANKS: u32 = super::c::CCP_MAX_RANKS;
    #[pymodule_export]
    const MAX_CLAIMS: u32 = super::c::CCP_MAX_CLAIMS;
}
