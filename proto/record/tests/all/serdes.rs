use std::fmt::Debug;

use bytes::Bytes;
use logmill_record::{Format, Json, Serde, murmur2, partition_for_key};

fn check<T: Serde + PartialEq + Debug>(value: T, expected: Option<&[u8]>) {
    assert_eq!(value.to_bytes().unwrap().as_deref(), expected);
    assert_eq!(value.encoded(&mut b"left over".to_vec()).unwrap(), expected);
    assert_eq!(T::decode(expected).unwrap(), value);
    let buffer = Bytes::copy_from_slice(expected.unwrap_or_default());
    assert_eq!(T::decode_shared(&buffer, expected.map(|_| &buffer[..])).unwrap(), value);
}

#[test]
fn values_have_kafkas_bytes() {
    check((), None);
    check("é".to_owned(), Some(b"\xc3\xa9"));
    check(String::new(), Some(b""));
    check(1i64, Some(&[0, 0, 0, 0, 0, 0, 0, 1]));
    check(-1i32, Some(&[0xff; 4]));
    check(1.0f64, Some(&[0x3f, 0xf0, 0, 0, 0, 0, 0, 0]));
    check(true, Some(&[1]));
    check(vec![1u8, 2], Some(&[1, 2]));
    check(Bytes::from("ab"), Some(b"ab"));
    check(None::<i64>, None);
    check(Some(Bytes::new()), Some(b""));
    check(Json(vec![1, 2]), Some(b"[1,2]"));
    assert_eq!((-f64::NAN).to_bytes().unwrap().unwrap(), [0x7f, 0xf8, 0, 0, 0, 0, 0, 0]);
    assert_eq!(String::decode(Some(b"a\xffb")).unwrap(), "a\u{fffd}b");
}

#[test]
fn wrong_bytes_say_what_was_expected() {
    assert_eq!(i64::decode(Some(b"abc")).unwrap_err().to_string(), "expected an i64 of 8 bytes but found 3");
    assert!(String::decode(None).unwrap_err().to_string().contains("use an Option"));
    assert!(bool::decode(Some(&[2])).unwrap_err().to_string().contains("0 or 1"));
    assert!(Json::<u8>::decode(Some(b"{")).unwrap_err().to_string().starts_with("cannot read JSON"));
}

#[test]
fn formats_read_back_what_they_show() {
    let cases = [
        ("string", "é"),
        ("bytes", "x"),
        ("json", "[1]"),
        ("i32", "-7"),
        ("i64", "7"),
        ("f64", "0.5"),
        ("bool", "true"),
    ];
    for (name, text) in cases {
        let format: Format = name.parse().unwrap();
        assert_eq!(format.display(&format.parse(text).unwrap()).unwrap(), text);
    }
    assert_eq!(Option::<i64>::format().parse("1").ok(), 1i64.to_bytes().unwrap());
    assert!(
        Format::I64.parse("x").is_err()
            && Format::Json.parse("{").is_err()
            && Format::I64.display(b"x").is_err()
    );
}

#[test]
fn keys_hash_as_in_kafkas_java_client() {
    for (key, hash, partition) in [
        ("21", -973_932_308, 0),
        ("foobar", -790_332_482, 6),
        ("a-little-bit-long-string", -985_981_536, 8),
        ("a-little-bit-longer-string", -1_486_304_829, 11),
        ("lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8", -58_897_971, 5),
        ("abc", 479_470_107, 3),
        ("", 275_646_681, 9),
        ("é", 186_971_271, 3),
    ] {
        assert_eq!(
            (murmur2(key.as_bytes()) as i32, partition_for_key(key.as_bytes(), 12)),
            (hash, partition),
            "{key}"
        );
    }
}
