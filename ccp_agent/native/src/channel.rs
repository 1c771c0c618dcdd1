//! What every kind of datapath offers: CCP messages in both directions.

use std::{collections::HashMap, os::fd::RawFd};

use crate::{c::ccp_claim_message, message::Event};

pub type Result<T> = std::result::Result<T, String>;

/// Messages per `receive`, so that a flood of reports cannot keep the lease from being renewed.
pub const BATCH: usize = 256;

pub const UNKNOWN_PROGRAM: &str = "that program is not installed";
pub const NO_ROOM: &str = "the datapath holds at most 256 programs and 32,768 instructions";
pub const MALFORMED: &str = "the datapath refused a malformed message";

pub trait Channel: Send {
    /// Readable when `receive` has something.
    fn fd(&self) -> RawFd;

    /// It has our additions to the protocol: leases, a fallback, and announcing flows again.
    fn is_extended(&self) -> bool {
        true
    }

    /// Some of the waiting events, in order. Never blocks.
    fn receive(&mut self) -> Result<Vec<Event>>;

    /// `sid` is 0 unless the message is for a flow. One for a flow that has closed is dropped.
    fn send(&mut self, sid: u32, message: &[u8]) -> Result<()>;

    fn counters(&self) -> HashMap<&'static str, u64>;

    /// The relay's own way to the datapath, so that it never waits for the agent.
    fn open_board(&self) -> Result<Box<dyn Board>>;
}

/// A datapath's board of claims.
pub trait Board: Send {
    /// Readable when `take` has something.
    fn fd(&self) -> RawFd;

    /// The claims that this host's jobs have posted since the last call. Never blocks.
    fn take(&mut self) -> Vec<ccp_claim_message>;

    /// One that fails is as one that the network has lost.
    fn post(&mut self, message: &ccp_claim_message);
}
