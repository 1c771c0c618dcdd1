//! A claim on the wire. Integers are little-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | The id of its voice: one host's claims for one job, to one set of listeners |
//! | 8 | A sequence number, which only grows |
//! | 16 | `struct ccp_claim` of kernel/ccp/plan.h |
//! | 1 | 1 for a claim, or 0 for a heartbeat, which only shows that claims would arrive |
//! | 16 | SipHash-2-4 of all the above, under the voice's key |

use siphasher::sip128::SipHasher24;

const BODY: usize = 33;
pub const SIZE: usize = BODY + 16;

pub type Key = [u8; 16];
pub type Claim = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Datagram {
    pub voice: u64,
    pub sequence: u64,
    pub claim: Option<Claim>,
}

impl Datagram {
    pub fn seal(&self, key: &Key) -> Vec<u8> {
        let mut bytes = [
            &self.voice.to_le_bytes()[..],
            &self.sequence.to_le_bytes(),
            &self.claim.unwrap_or_default(),
            &[self.claim.is_some().into()],
        ]
        .concat();
        bytes.extend(tag(key, &bytes).to_le_bytes());
        bytes
    }

    /// None unless it was sealed with the key of the voice that it names.
    pub fn open(bytes: &[u8], key_of: impl FnOnce(u64) -> Option<Key>) -> Option<Self> {
        let (body, given) = bytes.split_at_checked(BODY)?;
        let (voice, rest) = body.split_first_chunk()?;
        let voice = u64::from_le_bytes(*voice);
        // As one number, so that the time taken tells nothing of where they differ.
        if u128::from_le_bytes(given.try_into().ok()?) ^ tag(&key_of(voice)?, body) != 0 {
            return None;
        }
        let (sequence, rest) = rest.split_first_chunk()?;
        let (claim, is_claim) = rest.split_first_chunk()?;
        Some(Self {
            voice,
            sequence: u64::from_le_bytes(*sequence),
            claim: (is_claim == [1]).then_some(*claim),
        })
    }
}

fn tag(key: &Key, body: &[u8]) -> u128 {
    SipHasher24::new_with_key(key).hash(body).as_u128()
}
