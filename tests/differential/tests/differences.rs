//! What libccp cannot check: time, and where we differ on purpose (see docs/research/datapath.md).

use mlcc_differential::{Ack, Compiled, Effect, Ours};

fn ack() -> Ack {
    Ack {
        cwnd: 14480,
        ..Ack::default()
    }
}

fn first_ack(source: &str, updates: &[(&str, u64)]) -> Effect {
    let program = Compiled::new(source);
    let mut machine = Ours::running(&program);
    for (name, value) in updates {
        machine.deliver(&program.update(name, *value));
    }
    machine.ack(&ack(), 0)
}

#[test]
fn micros_counts_from_the_start_and_from_when_it_is_set() {
    let source = "(def (Report (at 0)))
        (when (> Micros 99) (:= Report.at Micros) (:= Micros 10) (report))";
    let mut machine = Ours::running(&Compiled::new(source));
    let reports = [5000, 5099, 5120, 5209, 5210].map(|now| machine.ack(&ack(), now).report);
    assert_eq!(
        reports,
        [None, None, Some(vec![120]), None, Some(vec![100])]
    );
}

#[test]
fn rates_have_64_bits() {
    let source = "(def (Report (r 0)) (half 0)) (when true (:= Rate (* half 2)))";
    assert_eq!(first_ack(source, &[("half", 1 << 35)]).rate, 1 << 36);
}

#[test]
fn every_overflow_of_a_product_faults() {
    let source = "(def (Report (r 0)) (a 0) (b 0)) (when true (:= Cwnd (* a b)))";
    // The wrapped product is above `a`, which is all that libccp looks at.
    let effect = first_ack(source, &[("a", 3), ("b", u64::MAX / 2)]);
    assert_eq!((effect.faulted, effect.cwnd), (true, 14480));
}

#[test]
fn a_statement_may_take_all_16_temporaries() {
    let sum = (0..16).fold("0".into(), |inner: String, _| format!("(+ 1 {inner})"));
    let source = format!("(def (Report (r 0))) (when true (:= Report.r {sum}) (report))");
    assert_eq!(first_ack(&source, &[]).report, Some(vec![16]));
}

#[test]
fn a_program_may_have_thousands_of_instructions() {
    let body = "(:= Report.r (+ Report.r 1)) ".repeat(1500);
    let source = format!("(def (Report (r 0))) (when true {body} (report))");
    assert_eq!(first_ack(&source, &[]).report, Some(vec![1500]));
}

#[test]
fn an_update_of_rate_to_zero_removes_the_ceiling() {
    let program = Compiled::new("(def (Report (r 0))) (when true (report))");
    let mut machine = Ours::running(&program);
    machine.deliver(&program.update("Rate", 0));
    assert_eq!(
        machine
            .ack(
                &Ack {
                    rate: 1000,
                    ..ack()
                },
                0
            )
            .rate,
        0
    );
}

#[test]
fn a_report_of_no_values_does_not_read_as_a_close() {
    assert_eq!(
        first_ack("(def (a 0)) (when true (report))", &[]).report,
        Some(vec![0])
    );
}

#[test]
fn locals_start_at_zero_with_each_program() {
    let source = "(def (Report (r 0))) (when (< 1 0) (:= count 0))
        (when true (:= count (+ count 1)) (:= Report.r count) (report))";
    let program = Compiled::new(source);
    let mut machine = Ours::running(&program);
    machine.ack(&ack(), 0);
    assert_eq!(machine.ack(&ack(), 0).report, Some(vec![2]));
    machine.deliver(&program.start());
    assert_eq!(machine.ack(&ack(), 0).report, Some(vec![1]));
}
