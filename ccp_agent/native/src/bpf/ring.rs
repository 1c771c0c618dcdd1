//! An eBPF ring buffer whose records are parsed as they are read.

use std::{os::fd::RawFd, sync::mpsc};

use libbpf_rs::{MapCore, RingBuffer, RingBufferBuilder};

pub struct Ring<T> {
    buffer: RingBuffer<'static>,
    parsed: mpsc::Receiver<T>,
}

impl<T: 'static> Ring<T> {
    pub fn new(map: &impl MapCore, parse: fn(&[u8]) -> Option<T>) -> libbpf_rs::Result<Self> {
        let (sender, parsed) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        builder.add(map, move |bytes| {
            let _ = parse(bytes).map(|record| sender.send(record));
            0
        })?;
        let buffer = builder.build()?;
        Ok(Self { buffer, parsed })
    }

    /// Readable when `take` has something.
    pub fn fd(&self) -> RawFd {
        self.buffer.epoll_fd()
    }

    /// Never blocks. Only a callback could make reading fail.
    pub fn take(&self, most: usize) -> Vec<T> {
        self.buffer.consume_raw_n(most);
        self.parsed.try_iter().collect()
    }
}
