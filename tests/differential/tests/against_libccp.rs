//! Generated programs and ACKs have the same effect on our machine and on libccp's.
//!
//! The generator stays clear of the deliberate differences, which `differences.rs` pins down.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, Mutex},
};

use libccp::{CongestionOps, Connection, DatapathBuilder, DatapathOps, FlowInfo, Primitives};
use mlcc_differential::{Ack, Compiled, Effect, Ours, PRIMITIVES};
use portus::serialize::Msg;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

const CASES: u32 = 3000;
const CONTROLS: [&str; 3] = ["ca", "cb", "cc"];
const REPORTS: [&str; 3] = ["Report.ra", "Report.rb", "Report.rc"];

#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Effect>>);

impl DatapathOps for Seen {
    fn send_msg(&mut self, message: &[u8]) {
        if let Ok((Msg::Ms(measure), _)) = Msg::from_buf(message) {
            self.0.lock().unwrap().report = Some(measure.fields);
        }
    }
}

impl CongestionOps for Seen {
    fn set_cwnd(&mut self, cwnd: u32) {
        self.0.lock().unwrap().cwnd = cwnd.into();
    }

    fn set_rate_abs(&mut self, rate: u32) {
        self.0.lock().unwrap().rate = rate.into();
    }
}

fn word(words: &[&str]) -> BoxedStrategy<String> {
    select(
        words
            .iter()
            .map(|word| word.to_string())
            .collect::<Vec<_>>(),
    )
    .boxed()
}

fn constant() -> BoxedStrategy<String> {
    prop_oneof![0..4u32, 0..3000u32, 0..1u32 << 31]
        .prop_map(|n| n.to_string())
        .boxed()
}

/// Below 2^32. libccp's clock cannot be set, so `Ack.now` and `Micros` are left out.
fn narrow() -> BoxedStrategy<String> {
    let numeric = |name: &&str| !matches!(*name, "Ack.now" | "Flow.was_timeout");
    let primitives: Vec<_> = PRIMITIVES.into_iter().filter(numeric).collect();
    prop_oneof![constant(), word(&primitives)].boxed()
}

/// Takes at most 2^depth - 1 temporaries, of libccp's 8.
fn number(depth: u32) -> BoxedStrategy<String> {
    let leaf = prop_oneof![
        narrow(),
        word(&CONTROLS),
        word(&REPORTS),
        word(&["Cwnd", "Rate", "local"])
    ];
    if depth == 0 {
        return leaf.boxed();
    }
    let inner = || number(depth - 1);
    let operator = word(&["+", "+", "-", "/", "max", "min", "wrapped_max"]);
    prop_oneof![
        4 => leaf,
        4 => (operator, inner(), inner()).prop_map(|(op, a, b)| format!("({op} {a} {b})")),
        // libccp notices a product's overflow for sure only when the factor is 2.
        1 => (narrow(), narrow()).prop_map(|(a, b)| format!("(* {a} {b})")),
        1 => (inner(), 0..3).prop_map(|(a, b)| format!("(* {a} {b})")),
    ]
    .boxed()
}

fn comparison() -> BoxedStrategy<String> {
    let parts = (word(&["<", ">", "=="]), number(1), number(1));
    parts
        .prop_map(|(op, a, b)| format!("({op} {a} {b})"))
        .boxed()
}

fn condition() -> BoxedStrategy<String> {
    let second = prop_oneof![comparison(), word(&["Flow.was_timeout"])];
    let joined = (word(&["&&", "||"]), comparison(), second);
    let joined = joined.prop_map(|(op, a, b)| format!("({op} {a} {b})"));
    prop_oneof![word(&["true"]), comparison(), joined].boxed()
}

fn statement() -> BoxedStrategy<String> {
    let declared = || prop_oneof![word(&CONTROLS), word(&REPORTS)];
    let target = prop_oneof![2 => declared(), 1 => word(&["Cwnd", "Rate", "local"])];
    prop_oneof![
        5 => (target, number(3)).prop_map(|(to, value)| format!("(:= {to} {value})")),
        2 => (declared(), word(&["if", "!if"]), comparison(), number(2))
            .prop_map(|(to, op, test, value)| format!("(:= {to} ({op} {test} {value}))")),
        1 => (declared(), 0..=10, number(2))
            .prop_map(|(to, tenths, value)| format!("(:= {to} (ewma {tenths} {value}))")),
        4 => word(&["(report)", "(fallthrough)"]),
    ]
    .boxed()
}

fn program() -> impl Strategy<Value = String> {
    let declare = |name: &'static str| {
        let initial = prop_oneof![4 => constant(), 1 => word(&["+infinity"])];
        let name = name.trim_start_matches("Report.");
        (word(&["", "volatile "]), initial).prop_map(move |(kind, n)| format!("({kind}{name} {n})"))
    };
    let event = (condition(), vec(statement(), 1..5));
    let event = event.prop_map(|(test, body)| format!("(when {test} {})", body.join(" ")));
    (
        REPORTS.map(declare),
        CONTROLS.map(declare),
        vec(event, 1..5),
    )
        .prop_map(|(reports, controls, events)| {
            // libccp's locals outlast a program, so the first ACK clears this one.
            format!(
                "(def (Report {}) {} (new 1))\n(when (== new 1) (:= new 0) (:= local 0))\n{}",
                reports.join(" "),
                controls.join(" "),
                events.join("\n"),
            )
        })
}

fn ack() -> impl Strategy<Value = Ack> {
    let value = || prop_oneof![0..3u64, 0..100_000u64, 0..1u64 << 32];
    (vec(value(), 15), 1..1u64 << 32, value()).prop_map(|(values, cwnd, rate)| {
        let mut primitives: [u64; 15] = values.try_into().unwrap();
        primitives[13] = primitives[13].max(1); // an RTT of 0 is the datapath's to replace
        primitives[14] %= 2;
        Ack {
            primitives,
            cwnd,
            rate,
        }
    })
}

fn for_libccp(ack: &Ack) -> Primitives {
    let p = ack.primitives;
    Primitives::default()
        .with_bytes_acked(p[0] as u32)
        .with_bytes_misordered(p[1] as u32)
        .with_ecn_bytes(p[2] as u32)
        .with_ecn_packets(p[3] as u32)
        .with_lost_pkts_sample(p[4] as u32)
        .with_packets_acked(p[6] as u32)
        .with_packets_misordered(p[7] as u32)
        .with_bytes_in_flight(p[8] as u32)
        .with_bytes_pending(p[9] as u32)
        .with_packets_in_flight(p[10] as u32)
        .with_rate_incoming(p[11])
        .with_rate_outgoing(p[12])
        .with_rtt_sample_us(p[13])
        .with_was_timeout(p[14] != 0)
        .with_snd_cwnd(ack.cwnd as u32)
        .with_snd_rate(ack.rate)
}

#[test]
fn both_machines_agree() {
    let seen = Seen::default();
    // One of each for all cases: libccp does not clear the memory of a second.
    let datapath = DatapathBuilder::default()
        .with_ops(seen.clone())
        .init()
        .unwrap();
    let theirs = Connection::start(&datapath, seen.clone(), FlowInfo::default());
    let theirs = RefCell::new(theirs.unwrap());
    let (runs, reports, faults) = (Cell::new(0), Cell::new(0), Cell::new(0));

    let update = (word(&["ca", "cb", "cc", "Cwnd", "Rate"]), 1..1u64 << 32);
    let cases = (
        program(),
        vec((option::weighted(0.2, update), ack()), 1..30),
    );
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(source, steps)| {
        let program = Compiled::new(&source);
        let mut ours = Ours::running(&program);
        let mut theirs = theirs.borrow_mut();
        datapath.recv_msg(&mut program.install.clone()).unwrap();
        datapath.recv_msg(&mut program.start()).unwrap();

        for (update, ack) in steps {
            if let Some((name, value)) = update {
                ours.deliver(&program.update(&name, value));
                datapath
                    .recv_msg(&mut program.update(&name, value))
                    .unwrap();
            }
            *seen.0.lock().unwrap() = Effect {
                cwnd: ack.cwnd,
                rate: ack.rate,
                ..Effect::default()
            };
            theirs.load_primitives(for_libccp(&ack));
            let faulted = theirs.invoke().is_err();
            let expected = Effect {
                faulted,
                ..seen.0.lock().unwrap().clone()
            };

            let mut effect = ours.ack(&ack, 0);
            // libccp hands on only the low half.
            effect.cwnd &= u64::from(u32::MAX);
            effect.rate &= u64::from(u32::MAX);
            prop_assert_eq!(&effect, &expected);
            runs.set(runs.get() + 1);
            reports.set(reports.get() + u32::from(effect.report.is_some()));
            faults.set(faults.get() + u32::from(effect.faulted));
        }
        Ok(())
    });
    if let Err(error) = outcome {
        panic!("{error}");
    }
    // Agreement means little unless the programs do things.
    assert!(reports.get() > runs.get() / 20, "{reports:?} of {runs:?}");
    assert!(
        (runs.get() / 20..runs.get() / 2).contains(&faults.get()),
        "{faults:?} of {runs:?}"
    );
}
