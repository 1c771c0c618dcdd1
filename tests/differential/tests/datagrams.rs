//! Fuzzes the relay's parser, which reads whatever anyone sends to its port.

#[path = "../../../ccp_agent/native/src/relay/datagram.rs"]
mod datagram;

use datagram::{Claim, Datagram, Key, SIZE};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

fn datagrams() -> impl Strategy<Value = Datagram> {
    any::<(u64, u64, Option<Claim>)>().prop_map(|(voice, sequence, claim)| Datagram {
        voice,
        sequence,
        claim,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn only_its_key_opens_a_datagram(sent in datagrams(), key: Key, other: Key) {
        let bytes = sent.seal(&key);
        prop_assert_eq!(bytes.len(), SIZE);
        let own = |voice| (voice == sent.voice).then_some(key);
        prop_assert_eq!(Datagram::open(&bytes, own), Some(sent));
        prop_assert_eq!(Datagram::open(&bytes, |_| Some(other)), None);
    }

    #[test]
    fn any_change_spoils_it(sent in datagrams(), key: Key, at: Index, bits in 1u8.., size in 0..2 * SIZE) {
        let mut bytes = sent.seal(&key);
        bytes.resize(size + usize::from(size >= SIZE), bits);
        prop_assert_eq!(Datagram::open(&bytes, |_| Some(key)), None);
        let mut flipped = sent.seal(&key);
        flipped[at.index(SIZE)] ^= bits;
        prop_assert_eq!(Datagram::open(&flipped, |_| Some(key)), None);
    }

    #[test]
    fn noise_is_refused(bytes in vec(any::<u8>(), 0..2 * SIZE), key: Key) {
        prop_assert_eq!(Datagram::open(&bytes, |_| Some(key)), None);
    }
}
