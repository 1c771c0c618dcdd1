//! Our CCP machine, built for user space, and the messages that drive it.

use std::ffi::c_void;

use portus::{
    lang::{self, Reg, Scope},
    serialize::{changeprog, install, serialize, update_field},
};

pub const SID: u32 = 1;
/// Installing this id makes libccp forget its other programs, of which it holds only nine.
const UID: u32 = 1;

/// In wire order.
pub const PRIMITIVES: [&str; 15] = [
    "Ack.bytes_acked",
    "Ack.bytes_misordered",
    "Ack.ecn_bytes",
    "Ack.ecn_packets",
    "Ack.lost_pkts_sample",
    "Ack.now",
    "Ack.packets_acked",
    "Ack.packets_misordered",
    "Flow.bytes_in_flight",
    "Flow.bytes_pending",
    "Flow.packets_in_flight",
    "Flow.rate_incoming",
    "Flow.rate_outgoing",
    "Flow.rtt_sample_us",
    "Flow.was_timeout",
];

#[derive(Clone, Debug, Default)]
pub struct Ack {
    pub primitives: [u64; 15],
    pub cwnd: u64,
    pub rate: u64,
}

/// What one ACK led to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effect {
    pub faulted: bool,
    pub cwnd: u64,
    pub rate: u64,
    pub report: Option<Vec<u64>>,
}

pub struct Compiled {
    scope: Scope,
    pub install: Vec<u8>,
}

impl Compiled {
    pub fn new(source: &str) -> Self {
        let (bin, scope) = lang::compile(source.as_bytes(), &[]).expect(source);
        let message = install::Msg {
            sid: 0,
            program_uid: UID,
            num_events: bin.events.len() as u32,
            num_instrs: bin.instrs.len() as u32,
            instrs: bin,
        };
        let install = serialize(&message).expect(source);
        Self { scope, install }
    }

    pub fn start(&self) -> Vec<u8> {
        let message = changeprog::Msg {
            sid: SID,
            program_uid: UID,
            num_fields: 0,
            fields: Vec::new(),
        };
        serialize(&message).unwrap()
    }

    pub fn update(&self, name: &str, value: u64) -> Vec<u8> {
        let register: Reg = self.scope.get(name).expect(name).clone();
        let message = update_field::Msg {
            sid: SID,
            num_fields: 1,
            fields: vec![(register, value)],
        };
        serialize(&message).unwrap()
    }
}

/// `struct ccp_measure` in kernel/ccp/protocol.h.
#[repr(C)]
#[derive(Default)]
struct Measure {
    header: [u32; 3],
    count: u32,
    values: [u64; 16],
}

// kernel/user/flow.h
unsafe extern "C" {
    safe fn ccp_user_new(sid: u32) -> *mut c_void;
    fn ccp_user_free(user: *mut c_void);
    fn ccp_user_deliver(user: *mut c_void, message: *const u8, size: usize) -> u32;
    fn ccp_user_ack(
        user: *mut c_void,
        primitives: &[u64; 15],
        now_us: u64,
        cwnd: &mut u64,
        rate: &mut u64,
        report: &mut Measure,
    ) -> u32;
}
const REPORTS: u32 = 1;
const FAULTED: u32 = 2;

pub struct Ours(*mut c_void);

impl Ours {
    pub fn running(program: &Compiled) -> Self {
        let mut machine = Self(ccp_user_new(SID));
        machine.deliver(&program.install);
        machine.deliver(&program.start());
        machine
    }

    pub fn deliver(&mut self, message: &[u8]) {
        // SAFETY: a live flow, and a buffer with its length.
        let verdict = unsafe { ccp_user_deliver(self.0, message.as_ptr(), message.len()) };
        assert_eq!(verdict, 0, "the message was refused");
    }

    pub fn ack(&mut self, ack: &Ack, now_us: u64) -> Effect {
        let (mut cwnd, mut rate, mut report) = (ack.cwnd, ack.rate, Measure::default());
        // SAFETY: a live flow.
        let outcome = unsafe {
            ccp_user_ack(
                self.0,
                &ack.primitives,
                now_us,
                &mut cwnd,
                &mut rate,
                &mut report,
            )
        };
        Effect {
            faulted: outcome == FAULTED,
            cwnd,
            rate,
            report: (outcome == REPORTS).then(|| report.values[..report.count as usize].to_vec()),
        }
    }
}

impl Drop for Ours {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { ccp_user_free(self.0) }
    }
}
