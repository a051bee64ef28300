//! A file for `logmill produce`. The first byte picks the flags.

const FLAGS: [&str; 6] = [
    "--key-separator : --null-value gone",
    "--format jsonl --key-field k --timestamp-field t --delete-field d",
    "--format jsonl",
    "--format csv",
    "--format csv --key-field k --timestamp-field t",
    "--format csv --encoding shift_jis --columns a,b --decimal comma",
];

pub fn run(input: &[u8]) -> bool {
    let Some((choice, file)) = input.split_first() else { return false };
    let flags = FLAGS[usize::from(*choice) % FLAGS.len()];
    let check = |value: Option<&[u8]>| {
        if let Some(value) = value.filter(|_| flags.starts_with("--format")) {
            let json = serde_json::from_slice::<&serde_json::value::RawValue>(value);
            assert!(json.is_ok() && value.starts_with(b"{"), "{} is no JSON object", value.escape_ascii());
        }
    };
    logmill::fuzz::read_input(flags, file.to_vec(), check).is_ok()
}

pub fn samples() -> Vec<Vec<u8>> {
    let utf16 = "\u{feff}name\tn\r\n\u{e9}t\u{e9}\t1\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    let mut samples = Vec::from(
        [
            "\0a:1\r\nb:gone\n\nc:3",
            "\x01{\"k\":\"a\",\"t\":\"2024-02-29T12:00:00+01:00\",\"v\":[1,{}]}\n{\"k\":7,\"t\":\"2024-03-01\",\"d\":true}\n",
            "\x01{\"k\":\"\\u00e9\",\"t\":1700000000.25}\n",
            "\x02{\"a\":1e3}\n\n{\"b\":\"x\\n\"}\n",
            "\x03A report\n\nName,Total,Ok,When\n\"a, \"\"b\"\"\",\"1,234.5\",true,2024-01-31 10:00\n\"two\nlines\",-7,false,\n",
            "\x03sep=;\na;b;a\n1,5;NA;007\n2.000,25;x;1e3\n",
            "\x04k,t,v\na,31/01/2024 1:02:03 PM,1\nb,01/02/2024 00:00:00,2\n",
            "\x04k|t\na|1700000000000\n",
            "\x05x;1,5\ny;2\n",
        ]
        .map(Vec::from),
    );
    samples.push([3].into_iter().chain(utf16).collect());
    samples
}
