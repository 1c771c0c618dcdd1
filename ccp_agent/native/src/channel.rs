//! What every kind of datapath offers: CCP messages in both directions.

use std::{collections::HashMap, os::fd::RawFd};

use crate::message::Event;

pub type Result<T> = std::result::Result<T, String>;

pub trait Channel: Send {
    /// Readable when `receive` has something.
    fn fd(&self) -> RawFd;

    /// Some of the waiting events, in order. Never blocks.
    fn receive(&mut self) -> Result<Vec<Event>>;

    /// `sid` is 0 unless the message is for a flow. One for a flow that has closed is dropped.
    fn send(&mut self, sid: u32, message: &[u8]) -> Result<()>;

    fn counters(&self) -> HashMap<&'static str, u64>;
}
