use super::*;

fn request<R: Request>(version: i16, body: &[u8]) -> Result<R, Malformed> {
    decode_request(version, Reader::new(Bytes::copy_from_slice(body)))
}

#[test]
fn classic_and_flexible_requests_have_kafkas_layout() {
    let heartbeat =
        HeartbeatRequest { group: "g".into(), generation: 2, member_id: "m".into(), instance_id: None };
    let classic = b"\0\0\0\x17\0\x0c\0\x03\0\0\0\x07\0\x01c\0\x01g\0\0\0\x02\0\x01m\xff\xff";
    let flexible = b"\0\0\0\x16\0\x0c\0\x04\0\0\0\x07\0\x01c\0\x02g\0\0\0\x02\x02m\0\0";
    for (version, frame) in [(3, &classic[..]), (4, &flexible[..])] {
        assert_eq!(encode_request(version, 7, "c", &heartbeat).concat(), frame);
        let (header, body) = Header::decode(Bytes::copy_from_slice(&frame[4..])).unwrap();
        assert_eq!(header, Header { key: 12, version, correlation_id: 7, client_id: "c".into() });
        assert_eq!(decode_request(version, body), Ok(heartbeat.clone()));
    }
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let decoded = request::<DeleteGroupsRequest>(2, b"\x01\x09\x02ab\x02\x02g\x01\x80\x01\x01z");
    assert_eq!(decoded, Ok(DeleteGroupsRequest { groups: vec!["g".into()] }));
}

#[test]
fn counts_are_bounded_by_the_bytes_left() {
    assert_eq!(request::<MetadataRequest>(1, b"\x7f\xff\xff\xff\0\0"), Err(Malformed::Truncated));
    assert_eq!(request::<MetadataRequest>(1, b"\xff\xff\xff\xfe"), Err(Malformed::BadLength));
    assert_eq!(request::<MetadataRequest>(9, b"\0\xff\xff\xff\xff\x7f"), Err(Malformed::BadLength));
}

#[test]
fn small_elements_cannot_multiply_a_long_name() {
    let body = |name: String| {
        let topics = vec![TopicPartitions { name, partitions: vec![0; 10_000] }];
        let frame = encode_request(0, 0, "", &OffsetDeleteRequest { group: "g".into(), topics }).concat();
        request::<OffsetDeleteRequest>(0, &frame[14..]).err()
    };
    assert_eq!(body("t".repeat(249)), None);
    assert_eq!(body("t".repeat(30_000)), Some(Malformed::TooManyElements));
}

#[test]
fn large_batches_are_not_copied_into_a_response() {
    let batch = Bytes::from(vec![7; 5000]);
    let records = RecordSet(vec![Bytes::from_static(b"small"), batch.clone()]);
    let partitions = vec![FetchedPartition { records, ..Default::default() }];
    let response = FetchResponse {
        topics: vec![FetchedTopic { partitions, ..Default::default() }],
        ..Default::default()
    };
    let pieces = encode_response::<FetchRequest>(12, 1, &response);
    assert!(pieces.iter().any(|piece| piece.as_ptr() == batch.as_ptr()));
    let (_, decoded) = decode_response::<FetchRequest>(12, Bytes::from(pieces.concat()).slice(4..)).unwrap();
    assert_eq!(decoded.topics[0].partitions[0].records.0, [[&b"small"[..], &batch].concat()]);
}

#[test]
fn every_cut_of_a_request_is_an_error() {
    let partitions =
        vec![ProducePartition { index: 1, records: RecordSet(vec![Bytes::from_static(b"batch")]) }];
    let produce =
        ProduceRequest { topics: vec![ProduceTopic { name: "t".into(), partitions }], ..Default::default() };
    for version in ProduceRequest::API.versions {
        let frame = encode_request(version, 0, "", &produce).concat();
        assert_eq!(request(version, &frame[14..]), Ok(produce.clone()));
        for end in 14..frame.len() {
            assert_eq!(request::<ProduceRequest>(version, &frame[14..end]), Err(Malformed::Truncated));
        }
    }
}
