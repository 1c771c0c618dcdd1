//! The C code's structs and constants, generated from kernel/bpf/host.h, and their bytes.

#![allow(dead_code, non_camel_case_types)]

include!(concat!(env!("OUT_DIR"), "/ccp.rs"));

/// A struct of kernel/ccp/plan.h, or of a header in kernel/bpf.
///
/// # Safety
/// It consists of integers, with no padding, so that any bytes are a valid value and the reverse.
pub unsafe trait Message: Copy {
    fn header(kind: ccp_message_type, sid: u32) -> ccp_header {
        ccp_header {
            type_: kind as u16,
            length: size_of::<Self>() as u16,
            sid,
        }
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        // SAFETY: there are enough bytes, and any are valid.
        (bytes.len() >= size_of::<Self>())
            .then(|| unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }

    fn bytes(&self) -> Vec<u8> {
        // SAFETY: every byte of the value is initialised.
        unsafe { std::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }.to_vec()
    }
}

pub fn padded<T: Default, const N: usize>(items: impl IntoIterator<Item = T>) -> [T; N] {
    let mut items = items.into_iter();
    std::array::from_fn(|_| items.next().unwrap_or_default())
}

// SAFETY: those headers fill each struct up to its alignment.
unsafe impl Message for ccp_header {}
unsafe impl Message for ccp_join_message {}
unsafe impl Message for ccp_plan_message {}
unsafe impl Message for ccp_forecast_message {}
unsafe impl Message for ccp_grant_message {}
unsafe impl Message for ccp_claim {}
unsafe impl Message for ccp_claim_message {}
unsafe impl Message for ccp_burst_message {}
unsafe impl Message for ccp_progress_message {}
unsafe impl Message for ccp_download {}
unsafe impl Message for ccp_bulk_event {}
unsafe impl Message for ccp_socket_change {}
unsafe impl Message for ccp_socket_facts {}
unsafe impl Message for ccp_variable {}
unsafe impl Message for ccp_route {}
unsafe impl Message for ccp_environment {}
