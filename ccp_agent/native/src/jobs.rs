//! The messages about jobs, of kernel/ccp/plan.h. On the Python side, times are seconds.

use pyo3::prelude::*;

use crate::{
    c::{self, Message, padded},
    message::Event,
};

/// A job has begun to send after a silence.
#[pyclass(frozen, get_all, module = "ccp_agent.native")]
pub struct BurstStarted {
    job: u32,
    at: f64,
    silence_s: f64,
    acked: u64,
    /// Of the burst before it.
    queued_s: f64,
    /// Running sums of the job's pauses, and of their squares.
    paused_s: f64,
    paused_squares: f64,
}

#[pyclass(frozen, get_all, module = "ccp_agent.native")]
pub struct Progressed {
    transfer: u32,
    at: f64,
    acked: u64,
    job_acked: u64,
    /// These four are running sums, as the counts of bytes are.
    busy_s: f64,
    queued_s: f64,
    local_s: f64,
    resent: u64,
    busy_sockets: u32,
}

/// A flow has stayed busy through its job's silences.
#[pyclass(frozen, get_all, module = "ccp_agent.native")]
pub struct Outlasted {
    sid: u32,
}

/// Any object with these attributes.
#[derive(FromPyObject)]
pub struct Rule {
    remaining_weight: f64,
    free_lag_s: f64,
    keeps_lag: bool,
    classes: Vec<u8>,
    level: u8,
}

/// Its claim, its share, its weight over the job's, and whether it wins ties.
type Rival = (u16, f64, f64, bool);

/// A job's place on the board of claims. Any object with these attributes.
#[derive(FromPyObject)]
pub struct Seat {
    queue_s: f64,
    own_claim: u16,
    leader_claim: u16,
    is_background: bool,
    /// For each link, the job's share of it, and its rivals there.
    links: Vec<(f64, Vec<Rival>)>,
}

pub fn parse(header: c::ccp_header, bytes: &[u8]) -> Option<Event> {
    let seconds = |us: u64| us as f64 / 1e6;
    Some(match header.type_.into() {
        c::CCP_MSG_BURST => {
            let burst = c::ccp_burst_message::read(bytes)?;
            Event::BurstStarted(BurstStarted {
                job: header.sid,
                at: seconds(burst.start_us),
                silence_s: seconds(burst.silence_us),
                acked: burst.acked,
                queued_s: seconds(burst.queued_us),
                paused_s: seconds(burst.paused_us),
                paused_squares: seconds(burst.paused_squares) / 1e6,
            })
        }
        c::CCP_MSG_PROGRESS => {
            let progress = c::ccp_progress_message::read(bytes)?;
            Event::Progressed(Progressed {
                transfer: header.sid,
                at: seconds(progress.at_us),
                acked: progress.acked,
                job_acked: progress.job_acked,
                busy_s: seconds(progress.busy_us),
                queued_s: seconds(progress.queued_us),
                local_s: seconds(progress.local_us),
                resent: progress.resent,
                busy_sockets: progress.busy_sockets,
            })
        }
        c::CCP_MSG_OUTLASTED => Event::Outlasted(Outlasted { sid: header.sid }),
        _ => return None,
    })
}

#[pyfunction]
pub fn watch_message(inode: u64) -> Vec<u8> {
    c::ccp_header::header(c::CCP_MSG_WATCH, inode as u32).bytes()
}

#[pyfunction]
pub fn join_message(sid: u32, job: u32, transfer: u32) -> Vec<u8> {
    let header = c::ccp_join_message::header(c::CCP_MSG_JOIN, sid);
    c::ccp_join_message {
        header,
        job,
        transfer,
    }
    .bytes()
}

/// Here and below, a cast saturates, and the datapath bounds what it uses.
#[pyfunction]
pub fn plan_message(job: u32, rate: f64, rule: Rule, seat: Seat) -> Vec<u8> {
    let weight = |value: f64| (value * f64::from(c::CCP_WEIGHT_ONE)).round() as u32;
    let share = |value: f64| ((value * f64::from(c::CCP_WHOLE)).round() as u16).max(1);
    let mut rivals = Vec::new();
    for (own_share, on_link) in seat.links {
        let room = c::CCP_MAX_RIVALS as usize - rivals.len();
        let count = on_link.len().min(room);
        for (i, (claim, their_share, weight, wins_ties)) in
            on_link.into_iter().take(room).enumerate()
        {
            rivals.push(c::ccp_rival {
                claim,
                share: share(their_share),
                own_share: if i + 1 == count { share(own_share) } else { 0 },
                wins_ties: wins_ties.into(),
                weighted_share: (their_share * weight * f64::from(c::CCP_WHOLE)) as u32,
            });
        }
    }
    let plan = c::ccp_plan {
        rate: rate as u64,
        queue_ns: (seat.queue_s * 1e9).round() as u32,
        remaining_weight: weight(rule.remaining_weight),
        free_lag_ns: (rule.free_lag_s * 1e9) as u32,
        own_claim: seat.own_claim,
        leader_claim: seat.leader_claim,
        rival_count: rivals.len() as u16,
        is_background: seat.is_background.into(),
        class_count: rule.classes.len() as u8,
        level: rule.level,
        keeps_lag: rule.keeps_lag.into(),
        unused: [0; 2],
        dscp: padded(rule.classes),
        rivals: padded(rivals),
    };
    let header = c::ccp_plan_message::header(c::CCP_MSG_PLAN, job);
    c::ccp_plan_message { header, plan }.bytes()
}

/// Each burst is its least bytes, its usual ones, and its goal.
#[pyfunction]
pub fn forecast_message(job: u32, from: u64, bursts: Vec<(u64, u64, u64)>) -> Vec<u8> {
    let expected = |(least, usual, goal)| c::ccp_expected_burst { least, usual, goal };
    let bursts = padded(bursts.into_iter().map(expected));
    let forecast = c::ccp_forecast { from, bursts };
    let header = c::ccp_forecast_message::header(c::CCP_MSG_FORECAST, job);
    c::ccp_forecast_message { header, forecast }.bytes()
}

#[pyfunction]
pub fn grant_message(
    transfer: u32,
    rate: f64,
    waiting: bool,
    report_interval_s: f64,
    urgent: bool,
) -> Vec<u8> {
    let grant = c::ccp_grant {
        rate: rate.ceil() as u64,
        report_interval_us: (report_interval_s * 1e6) as u32,
        urgent: urgent.into(),
        waiting: waiting.into(),
        unused: 0,
    };
    let header = c::ccp_grant_message::header(c::CCP_MSG_GRANT, transfer);
    c::ccp_grant_message { header, grant }.bytes()
}
