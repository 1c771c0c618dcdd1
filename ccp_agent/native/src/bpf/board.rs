//! The eBPF datapath's board of claims: they come up a ring, and go down into shared memory.

use std::os::fd::RawFd;

use memmap2::MmapRaw;

use super::{load::Loaded, mmap, ring::Ring};
use crate::{
    c::{self, Message, ccp_claim_message},
    channel::{BATCH, Board, Result},
    clock::monotonic_ns,
};

pub struct SharedBoard {
    ring: Ring<ccp_claim_message>,
    shared: MmapRaw,
}

impl SharedBoard {
    pub fn open(loaded: &Loaded) -> Result<Self> {
        Ok(Self {
            ring: Ring::new(&loaded.map("mlcc_claims"), ccp_claim_message::read)
                .map_err(|error| format!("cannot open the ring of claims: {error:#}"))?,
            shared: mmap(&loaded.map("mlcc_shared"))?,
        })
    }
}

impl Board for SharedBoard {
    fn fd(&self) -> RawFd {
        self.ring.fd()
    }

    fn take(&mut self) -> Vec<ccp_claim_message> {
        self.ring.take(BATCH)
    }

    fn post(&mut self, message: &ccp_claim_message) {
        let shared = self.shared.as_mut_ptr().cast::<c::ccp_shared>();
        let (bytes, no_flow) = (message.bytes(), std::ptr::null_mut());
        // SAFETY: the map is of the same ABI as the C code, and a claim changes only its own place.
        unsafe {
            c::ccp_deliver(
                &raw mut (*shared).board,
                no_flow,
                bytes.as_ptr(),
                bytes.len(),
                monotonic_ns(),
            )
        };
    }
}
