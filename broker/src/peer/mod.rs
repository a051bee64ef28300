//! Everything between nodes. Each pair has two connections each way: a control lane for votes, merged
//! heartbeats, acknowledgements and reports, and a bulk lane for entries, snapshots and calls.

mod calls;
mod deliveries;
mod frames;
mod links;
mod presence;
mod service;
#[cfg(feature = "sim")]
pub(crate) mod sim;
mod snapshot;
mod wire;

pub(crate) use self::{
    calls::hello,
    frames::set_body_aside,
    links::{Links, endpoint},
    presence::{Presence, watch_peers},
    service::PeerService,
    snapshot::{Throttle, send_snapshot},
};

#[allow(missing_docs, clippy::all, reason = "generated code")]
pub(crate) mod proto {
    tonic::include_proto!("logmill.peer");
}

/// The peer protocol versions that this release speaks. A release that changes the protocol raises `newest`,
/// and uses the change only towards nodes that have announced it.
pub(crate) fn protocol() -> proto::Protocol {
    let (oldest, newest) = crate::planted::peer_protocols().unwrap_or((1, 1));
    proto::Protocol { oldest, newest }
}

/// Refuses a node with which this one shares no protocol version.
pub(crate) fn check_protocol(theirs: Option<proto::Protocol>) -> Result<(), logmill_proto::v1::Error> {
    let proto::Protocol { oldest, newest } = theirs.unwrap_or_default();
    let ours = protocol();
    if oldest <= ours.newest && newest >= ours.oldest {
        return Ok(());
    }
    let message = format!(
        "one node speaks peer protocols {oldest} to {newest} and the other {} to {}; upgrade the older one",
        ours.oldest, ours.newest
    );
    Err(logmill_proto::v1::Error::new(logmill_proto::v1::ErrorCode::Refused, message))
}

#[cfg(test)]
mod tests {
    use super::{check_protocol, proto::Protocol};

    #[test]
    fn nodes_talk_only_if_their_protocol_ranges_overlap() {
        assert!(check_protocol(Some(Protocol { oldest: 1, newest: 7 })).is_ok());
        assert!(
            check_protocol(Some(Protocol { oldest: 2, newest: 7 })).unwrap_err().message.contains("2 to 7")
        );
        assert!(check_protocol(None).is_err());
    }
}
